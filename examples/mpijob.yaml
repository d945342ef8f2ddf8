# One run of mpirun over two workers. The image needs sh and Open MPI, MPICH or Intel MPI, and no SSH.
# It runs as the image's user, which may be root.
apiVersion: rollcall.dev/v1alpha1
kind: MPIJob
metadata:
  name: allreduce
spec:
  numWorkers: 2
  slotsPerWorker: 2
  backoffLimit: 1
  launcherTemplate:
    spec:
      containers:
        - name: main
          image: example.com/mpi-program:1
          command: [mpirun, allreduce]
  workerTemplate:
    spec:
      # As a container's first process, sleep ignores SIGTERM.
      terminationGracePeriodSeconds: 1
      containers:
        - name: main
          image: example.com/mpi-program:1
          command: [sleep, infinity]

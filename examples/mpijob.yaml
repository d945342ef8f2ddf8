# One run of mpirun over two workers. The image needs Open MPI or MPICH, and no SSH.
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
      securityContext: &pod
        runAsNonRoot: true
        runAsUser: 1234
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: main
          image: example.com/mpi-program:1
          command: [mpirun, allreduce]
          securityContext: &container
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
  workerTemplate:
    spec:
      securityContext: *pod
      # As a container's first process, sleep ignores SIGTERM.
      terminationGracePeriodSeconds: 1
      containers:
        - name: main
          image: example.com/mpi-program:1
          command: [sleep, infinity]
          securityContext: *container

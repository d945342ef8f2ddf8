# One run of mpirun over two workers, with no SSH. For Kueue to queue it, add its label kueue.x-k8s.io/queue-name.
#
# Open MPI 5 exits with 0 when it loses a worker. So no pod here is ever restarted or replaced by itself, and a second
# mpirun, which fails unless every worker is still there, decides the result. JobSet then starts all pods anew.
# It does not notice a daemon that is killed in a worker that lives on.
apiVersion: jobset.x-k8s.io/v1alpha2
kind: JobSet
metadata:
  name: allreduce
spec:
  successPolicy: {operator: All, targetReplicatedJobs: [launcher]}
  failurePolicy: {maxRestarts: 1}
  replicatedJobs:
    # The launcher is the first pod of the first replicated job that has an annotation of Rollcall's.
    - name: launcher
      template:
        spec:
          completionMode: Indexed
          backoffLimit: 0
          template:
            metadata:
              annotations:
                rollcall.dev/frameworks: mpi
                rollcall.dev/ranks: workers
            spec:
              restartPolicy: Never
              containers:
                - name: main
                  image: example.com/mpi-program:1
                  command: [sh, -c, mpirun allreduce && mpirun sleep 1]
    - name: worker
      replicas: 2
      template:
        spec:
          completionMode: Indexed
          backoffLimit: 0
          template:
            metadata:
              annotations:
                rollcall.dev/frameworks: mpi
                rollcall.dev/ranks: workers
                rollcall.dev/slots: "2"
            spec:
              restartPolicy: Never
              # As a container's first process, sleep ignores SIGTERM.
              terminationGracePeriodSeconds: 1
              containers:
                - name: main
                  image: example.com/mpi-program:1
                  command: [sleep, infinity]

# Two copies of a model, each spread by MPI over two hosts. A leader starts once its workers run, and may exec in them.
apiVersion: leaderworkerset.x-k8s.io/v1
kind: LeaderWorkerSet
metadata:
  name: llm
spec:
  replicas: 2
  leaderWorkerTemplate:
    size: 2
    leaderTemplate:
      metadata:
        annotations:
          rollcall.dev/frameworks: mpi
      spec:
        containers:
          - name: main
            image: example.com/mpi-server:1
            command: [mpirun, serve, --port=8000]
            ports: [{containerPort: 8000}]
            resources: &gpus
              limits: {nvidia.com/gpu: 8}
    workerTemplate:
      spec:
        containers:
          - name: main
            image: example.com/mpi-server:1
            command: [sleep, infinity]
            resources: *gpus

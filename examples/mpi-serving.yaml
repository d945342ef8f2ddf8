# Two copies of a model, each spread by MPI over two hosts. A leader starts once its workers run, and may exec in them.
# mpirun starts one rank for each GPU. It runs as the image's user, which may be root.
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
              limits: {nvidia.com/gpu: 2}
    workerTemplate:
      spec:
        containers:
          - name: main
            image: example.com/mpi-server:1
            command: [sleep, infinity]
            resources: *gpus

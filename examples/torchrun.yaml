# Four hosts in one zone, with a process for each GPU. torchrun needs no flags: it reads the PET_* variables.
apiVersion: leaderworkerset.x-k8s.io/v1
kind: LeaderWorkerSet
metadata:
  name: tune
spec:
  leaderWorkerTemplate:
    size: 4
    workerTemplate:
      metadata:
        annotations:
          rollcall.dev/frameworks: torch
          rollcall.dev/colocate-topology: topology.kubernetes.io/zone
      spec:
        containers:
          - name: trainer
            image: example.com/torch-trainer:1
            command: [torchrun, train.py]
            resources:
              limits: {nvidia.com/gpu: 8}

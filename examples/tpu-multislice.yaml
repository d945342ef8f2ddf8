# JAX on four TPU slices of 64 hosts, each slice in a node pool of its own.
apiVersion: leaderworkerset.x-k8s.io/v1
kind: LeaderWorkerSet
metadata:
  name: train
  annotations:
    leaderworkerset.sigs.k8s.io/subgroup-exclusive-topology: cloud.google.com/gke-nodepool
spec:
  leaderWorkerTemplate:
    size: 256
    subGroupPolicy:
      subGroupSize: 64
    workerTemplate:
      metadata:
        annotations:
          rollcall.dev/frameworks: jax,multislice
      spec:
        containers:
          - name: trainer
            image: example.com/jax-trainer:1
            resources:
              limits: {google.com/tpu: 4}

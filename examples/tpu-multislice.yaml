# JAX on four TPU slices of 64 hosts. Each slice is a Job, in a node pool of its own.
apiVersion: jobset.x-k8s.io/v1alpha2
kind: JobSet
metadata:
  name: train
  annotations:
    alpha.jobset.sigs.k8s.io/exclusive-topology: cloud.google.com/gke-nodepool
spec:
  failurePolicy: {maxRestarts: 3}
  replicatedJobs:
    - name: slice
      replicas: 4
      template:
        spec:
          completionMode: Indexed
          completions: 64
          parallelism: 64
          backoffLimit: 0
          template:
            metadata:
              annotations:
                rollcall.dev/frameworks: jax,multislice
            spec:
              restartPolicy: Never
              containers:
                - name: trainer
                  image: example.com/jax-trainer:1
                  resources:
                    limits: {google.com/tpu: 4}

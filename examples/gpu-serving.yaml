# Two copies of a model, each served by two GPU hosts that have a rack to themselves.
apiVersion: leaderworkerset.x-k8s.io/v1
kind: LeaderWorkerSet
metadata:
  name: chat
  annotations:
    leaderworkerset.sigs.k8s.io/exclusive-topology: example.com/rack
spec:
  replicas: 2
  leaderWorkerTemplate:
    size: 2
    leaderTemplate:
      spec:
        containers:
          - name: server
            image: example.com/model-server:1
            args: [serve, --hosts=$(LWS_GROUP_SIZE)]
            ports: [{containerPort: 8000}]
            resources: &gpus
              limits: {nvidia.com/gpu: 8}
    workerTemplate:
      spec:
        containers:
          - name: server
            image: example.com/model-server:1
            args: [join, --leader=$(LWS_LEADER_ADDRESS), --rank=$(LWS_WORKER_INDEX)]
            resources: *gpus

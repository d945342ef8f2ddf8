# Two replicas of a model, each over two hosts of eight GPUs. SGLang finishes its requests on SIGTERM.
# See docs/serving.md.
apiVersion: leaderworkerset.x-k8s.io/v1
kind: LeaderWorkerSet
metadata:
  name: chat
spec:
  replicas: 2
  leaderWorkerTemplate:
    size: 2
    # Rollcall restarts a failed group in its pods, so they need not be recreated.
    restartPolicy: None
    workerTemplate:
      metadata:
        annotations:
          rollcall.dev/frameworks: sglang
          rollcall.dev/restart: group
      spec:
        # Or a Service named sglang would set SGLANG_PORT, which the engine misreads.
        enableServiceLinks: false
        # Enough for the preStop hook and the longest request.
        terminationGracePeriodSeconds: 180
        containers:
          - name: sglang
            image: lmsysorg/sglang:v1.0.1
            command: [sglang, serve, $(ROLLCALL_SGLANG_ARGS)]
            args:
              - --model-path=Qwen/Qwen3-235B-A22B
              - --tp-size=$(ROLLCALL_WORLD_SIZE)
              - --host=0.0.0.0
            ports: [{name: http, containerPort: 30000}]
            resources:
              limits: {nvidia.com/gpu: 8}
            # The head generates a token for these probes, and a follower just answers. The first allows 30 minutes to
            # load the model.
            startupProbe:
              httpGet: {path: /health, port: http}
              periodSeconds: 5
              timeoutSeconds: 30
              failureThreshold: 360
            readinessProbe:
              httpGet: {path: /health, port: http}
              periodSeconds: 10
              timeoutSeconds: 30
            livenessProbe:
              httpGet: {path: /health_generate, port: http}
              periodSeconds: 30
              timeoutSeconds: 60
              failureThreshold: 5
            # The head keeps accepting requests until every proxy has seen it leave the Service.
            lifecycle:
              preStop: {sleep: {seconds: 10}}
---
# Only the head of each group answers requests.
apiVersion: v1
kind: Service
metadata:
  name: chat-api
spec:
  selector:
    leaderworkerset.sigs.k8s.io/name: chat
    leaderworkerset.sigs.k8s.io/worker-index: "0"
  ports: [{name: http, port: 80, targetPort: http}]
---
# A node drain evicts no further pod until the interrupted group is ready again.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: chat
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {leaderworkerset.sigs.k8s.io/name: chat}

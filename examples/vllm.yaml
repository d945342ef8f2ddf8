# Two replicas of a model, each over two hosts of eight GPUs. The head serves, and the other pod runs headless.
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
          rollcall.dev/frameworks: vllm
          rollcall.dev/restart: group
      spec:
        # Or a Service named vllm would set VLLM_PORT, which the engine misreads.
        enableServiceLinks: false
        # Enough for the preStop hook and the longest request.
        terminationGracePeriodSeconds: 180
        containers:
          - name: vllm
            image: vllm/vllm-openai:v0.32.0
            command: [vllm, serve, Qwen/Qwen3-235B-A22B, $(ROLLCALL_VLLM_ARGS)]
            args:
              - --tensor-parallel-size=$(ROLLCALL_SLOTS)
              - --pipeline-parallel-size=$(ROLLCALL_NUM_NODES)
              # By default vLLM aborts its requests on SIGTERM.
              - --shutdown-timeout=150
            ports: [{name: http, containerPort: 8000}]
            resources:
              limits: {nvidia.com/gpu: 8}
            # Rollcall gives these probes to the head alone. The first allows 30 minutes to load the model.
            startupProbe:
              httpGet: {path: /health, port: http}
              periodSeconds: 5
              failureThreshold: 360
            readinessProbe:
              httpGet: {path: /health, port: http}
              periodSeconds: 5
              timeoutSeconds: 5
            # A stuck engine still answers /health, so generate a token. Allow for the longest wait in the queue.
            livenessProbe:
              exec:
                command:
                  - curl
                  - --fail
                  - --silent
                  - --header
                  - "Content-Type: application/json"
                  - --data
                  - '{"prompt": "Hello", "max_tokens": 1}'
                  - http://localhost:8000/v1/completions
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

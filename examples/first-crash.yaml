# Rank 1 fails in the first attempt, and the group starts again in place. docs/first-job.md walks through it.
apiVersion: batch/v1
kind: Job
metadata:
  name: crash
spec:
  completionMode: Indexed
  completions: 3
  parallelism: 3
  template:
    metadata:
      annotations:
        rollcall.dev/frameworks: env
        rollcall.dev/restart: group
    spec:
      restartPolicy: OnFailure
      # This and the container's securityContext are for the restricted Pod Security level. Rollcall needs neither.
      securityContext:
        runAsNonRoot: true
        runAsUser: 65534
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: main
          image: busybox:1.37
          command:
            - sh
            - -c
            - |
              echo "rank $ROLLCALL_NODE_RANK begins attempt $ROLLCALL_ATTEMPT"
              sleep 10
              if [ "$ROLLCALL_NODE_RANK $ROLLCALL_ATTEMPT" = "1 0" ]; then
                echo "rank 1 has run out of luck"
                exit 1
              fi
          # Keeps the end of a failed run's log in the pod's status and in the incident, where it outlasts the log.
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}

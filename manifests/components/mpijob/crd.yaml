# Written by `make crds`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  labels:
    rollcall.dev/keep: "true"
  name: mpijobs.rollcall.dev
spec:
  group: rollcall.dev
  names:
    categories:
    - rollcall
    kind: MPIJob
    plural: mpijobs
    shortNames:
    - rcmpi
    singular: mpijob
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.state
      name: State
      type: string
    - jsonPath: .spec.numWorkers
      name: Workers
      type: integer
    - jsonPath: .status.readyWorkers
      name: Ready
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.message
      name: Message
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Runs mpirun once in a launcher pod, over a set of worker pods.
        properties:
          spec:
            properties:
              activeDeadlineSeconds:
                description: Fails the job this many seconds after status.startTime, including the time spent waiting for workers.
                format: int64
                minimum: 1.0
                nullable: true
                type: integer
              backoffLimit:
                description: The number of retries after the launcher fails or loses a worker. Defaults to 6, as for a Job.
                format: int32
                minimum: 0.0
                nullable: true
                type: integer
              cleanPodPolicy:
                default: All
                description: Whether the workers are deleted (All) or kept (None) when the job finishes.
                enum:
                - All
                - None
                type: string
              elastic:
                description: Lets the job succeed even if workers are added or removed while it runs. The program must support that.
                nullable: true
                type: boolean
              launcherTemplate:
                description: The template of the pod that runs mpirun. Its restartPolicy is Never unless it is set to OnFailure.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              numWorkers:
                description: The number of worker pods. It can be changed while the job runs.
                format: int32
                maximum: 4096.0
                minimum: 1.0
                type: integer
              slotsPerWorker:
                description: The number of ranks on each worker. Defaults to the worker's number of GPUs, or 1 if it has none.
                format: int32
                minimum: 1.0
                nullable: true
                type: integer
              suspend:
                default: false
                description: Deletes the pods and the launcher's RBAC permissions. Resuming starts the job from the beginning.
                type: boolean
              ttlSecondsAfterFinished:
                description: Deletes the MPIJob this many seconds after it has finished.
                format: int32
                minimum: 0.0
                nullable: true
                type: integer
              workerTemplate:
                description: The template of the pods in which the ranks run. Their command must keep running, for example sleep infinity.
                type: object
                x-kubernetes-preserve-unknown-fields: true
            required:
            - launcherTemplate
            - numWorkers
            - workerTemplate
            type: object
          status:
            description: The status fields that every Rollcall resource has.
            nullable: true
            properties:
              completionTime:
                format: date-time
                nullable: true
                type: string
              conditions:
                default: []
                items:
                  properties:
                    lastTransitionTime:
                      format: date-time
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      format: int64
                      nullable: true
                      type: integer
                    reason:
                      type: string
                    status:
                      description: True or False.
                      type: string
                    type:
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              launchTime:
                description: When the current launcher's Job was created.
                format: date-time
                nullable: true
                type: string
              message:
                default: ""
                description: What the controller is waiting for, or what went wrong.
                type: string
              observedGeneration:
                default: 0
                description: The generation of the spec that this status describes.
                format: int64
                type: integer
              readyWorkers:
                default: 0
                format: int32
                type: integer
              revision:
                description: A hash of the parts of the spec that were fixed at startTime.
                nullable: true
                type: string
              selector:
                default: ""
                description: The label selector for the worker pods.
                type: string
              startTime:
                description: When the job was created or last resumed.
                format: date-time
                nullable: true
                type: string
              state:
                default: ""
                description: A one-word summary of the object's state.
                type: string
              workerLoss:
                description: The most recent time that a worker was deleted, evicted or restarted while a launcher was running.
                nullable: true
                properties:
                  attempts:
                    description: The number of attempts up to the loss. They count towards backoffLimit.
                    format: int32
                    type: integer
                  launcherUID:
                    description: The UID of the Job of the launcher that lost the worker.
                    type: string
                  time:
                    description: When the loss was detected.
                    format: date-time
                    type: string
                  worker:
                    description: The worker's name.
                    type: string
                required:
                - attempts
                - launcherUID
                - time
                - worker
                type: object
              workers:
                default: 0
                description: The number of worker pods that exist.
                format: int32
                type: integer
            type: object
        required:
        - spec
        title: MPIJob
        type: object
        x-kubernetes-validations:
        - message: the name must have at most 45 characters
          rule: size(self.metadata.name) <= 45
    served: true
    storage: true
    subresources:
      scale:
        labelSelectorPath: .status.selector
        specReplicasPath: .spec.numWorkers
        statusReplicasPath: .status.workers
      status: {}

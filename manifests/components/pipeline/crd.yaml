# Written by `make crds`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  labels:
    rollcall.dev/keep: "true"
  name: clusterpipelines.rollcall.dev
spec:
  group: rollcall.dev
  names:
    categories:
    - rollcall
    kind: ClusterPipeline
    plural: clusterpipelines
    singular: clusterpipeline
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.state
      name: State
      type: string
    - jsonPath: .status.githubHost
      name: GitHub
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.message
      name: Message
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Turns a cluster-wide Jenkins on or off. There is a single object, named cluster.
        properties:
          spec:
            properties:
              deploy:
                default: false
                description: "Whether to run Jenkins. Setting this to false deletes the namespace rollcall-pipeline and everything in it,\nincluding the PersistentVolumeClaim."
                type: boolean
              github:
                description: "The GitHub server. Removing this deletes the objects labelled rollcall.dev/pipeline-record=true in the\nnamespace."
                nullable: true
                properties:
                  credentialsSecret:
                    description: A Secret in rollcall-pipeline with the key token.
                    nullable: true
                    type: string
                  host:
                    description: github.com, or the host of a GitHub Enterprise Server.
                    maxLength: 259
                    minLength: 1
                    type: string
                required:
                - host
                type: object
              image:
                description: An image based on jenkins/jenkins. Defaults to that image's current LTS release.
                minLength: 1
                nullable: true
                type: string
              storage:
                description: "The size of the PersistentVolumeClaim for Jenkins' home, such as 10Gi, or none to start each pod with an empty\nhome. If unset, a new Jenkins gets 10Gi, and a deployed one keeps the home that it has."
                maxLength: 32
                minLength: 1
                nullable: true
                type: string
            type: object
          status:
            description: The status fields that every Rollcall resource has.
            nullable: true
            properties:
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
              githubHost:
                description: The GitHub host for which labelled records may exist. Cleared once they are deleted.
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
              state:
                default: ""
                description: A one-word summary of the object's state.
                type: string
            type: object
        required:
        - spec
        title: ClusterPipeline
        type: object
        x-kubernetes-validations:
        - message: the one ClusterPipeline is named cluster
          rule: self.metadata.name == 'cluster'
    served: true
    storage: true
    subresources:
      status: {}

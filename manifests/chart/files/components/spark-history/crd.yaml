# Written by `make crds`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  labels:
    rollcall.dev/keep: "true"
  name: sparkhistoryservers.rollcall.dev
spec:
  group: rollcall.dev
  names:
    categories:
    - rollcall
    kind: SparkHistoryServer
    plural: sparkhistoryservers
    singular: sparkhistoryserver
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.state
      name: State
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
        description: Serves the event logs of finished Spark applications.
        properties:
          spec:
            properties:
              allowAnonymous:
                default: false
                description: Allows a NodePort or LoadBalancer Service without a login. Anyone who reaches it can read the event logs.
                type: boolean
              allowedNamespaces:
                default: []
                description: The other namespaces whose pods the NetworkPolicy admits, such as that of an ingress controller.
                items:
                  type: string
                maxItems: 256
                type: array
              image:
                description: A Spark image with the same layout as apache/spark. To read from S3, it must include hadoop-aws.
                minLength: 1
                type: string
              imagePullSecrets:
                default: []
                items:
                  properties:
                    name:
                      type: string
                  required:
                  - name
                  type: object
                type: array
              logDirectory:
                description: Where the event logs are stored. Set exactly one of s3 and persistentVolumeClaim.
                properties:
                  persistentVolumeClaim:
                    nullable: true
                    properties:
                      claimName:
                        maxLength: 253
                        minLength: 1
                        type: string
                      path:
                        description: A directory within the volume. Defaults to the volume's root.
                        nullable: true
                        type: string
                    required:
                    - claimName
                    type: object
                  s3:
                    nullable: true
                    properties:
                      bucket:
                        maxLength: 255
                        minLength: 1
                        type: string
                      credentialsSecret:
                        description: A Secret with the keys accessKey and secretKey.
                        nullable: true
                        type: string
                      endpoint:
                        nullable: true
                        type: string
                      pathStyle:
                        description: Use path-style URLs instead of virtual-hosted ones, as most object stores other than AWS S3 require.
                        nullable: true
                        type: boolean
                      prefix:
                        nullable: true
                        type: string
                      region:
                        nullable: true
                        type: string
                    required:
                    - bucket
                    type: object
                type: object
              networkPolicy:
                description: "Whether a server with a ClusterIP Service gets a NetworkPolicy that admits only its own namespace and\nallowedNamespaces. Defaults to true."
                nullable: true
                type: boolean
              roleGroups:
                additionalProperties:
                  properties:
                    cleaner:
                      default: false
                      description: Whether this group deletes old logs. At most one replica across all groups may do so.
                      type: boolean
                    replicas:
                      default: 1
                      format: int32
                      maximum: 1000.0
                      minimum: 0.0
                      type: integer
                    resources:
                      description: Defaults to 1Gi of memory. The JVM's heap is sized to fit.
                      nullable: true
                      properties:
                        limits:
                          additionalProperties:
                            x-kubernetes-preserve-unknown-fields: true
                          default: {}
                          type: object
                        requests:
                          additionalProperties:
                            x-kubernetes-preserve-unknown-fields: true
                          default: {}
                          type: object
                      type: object
                  type: object
                description: Groups of replicas, by name. Each group gets its own StatefulSet.
                maxProperties: 64
                minProperties: 1
                type: object
              serviceType:
                default: ClusterIP
                description: "The type of the Service in front of all role groups. NodePort and LoadBalancer require spark.ui.filters in\nsparkConf, or allowAnonymous."
                enum:
                - ClusterIP
                - NodePort
                - LoadBalancer
                type: string
              sparkConf:
                additionalProperties:
                  type: string
                default: {}
                description: Spark properties for every role group. They override those that Rollcall sets.
                type: object
              sparkConfSecret:
                description: A Secret with further Spark properties, one in each key. They do not override sparkConf.
                nullable: true
                type: string
            required:
            - image
            - logDirectory
            - roleGroups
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
        title: SparkHistoryServer
        type: object
    served: true
    storage: true
    subresources:
      status: {}

# The image that you built from the Dockerfile. It also delivers the agent to pods that wait, and to MPI launchers.
image:
  repository: ""
  # By default the chart's appVersion.
  tag: ""
  # Such as sha256:0123... A digest replaces the tag.
  digest: ""
  pullPolicy: IfNotPresent
# For Rollcall's own pods, as [{name: registry}]. Users' pods pull the agent with their own secrets.
imagePullSecrets: []

# MPIJob, and the framework mpi. This grants Rollcall pods/exec and permission to write Roles: see docs/operating.md.
mpi: false

controllers:
  # files, wait-for, a Job's Service and, with mpi, a group's launcher.
  group: true
  # MPIJob follows mpi. To have MPI in groups alone, set this:
  # mpijob: false
  sparkHistory: false
  pipeline: false
# The namespaces in which the controllers work and have RBAC permissions. The namespaces must exist. Empty means all
# except kube-system. This does not affect admission: see webhook.namespaceSelector.
watchNamespaces: []

webhook:
  # The namespaces that admission serves, as a label selector. Empty means all. Every LeaderWorkerSet in them depends on
  # Rollcall, with or without its annotations. Elsewhere, the annotations have no effect. For example:
  #   matchExpressions: [{key: kubernetes.io/metadata.name, operator: In, values: [training]}]
  namespaceSelector: {}
  # The port of Rollcall's pods that the API server calls. A firewall between the control plane and the nodes must allow it.
  # That of a private GKE cluster allows only 443 and 10250 by default, so use 10250 there, or add a rule.
  securePort: 9443
  # For a control plane that cannot reach pod IPs, as on EKS with a custom CNI. securePort and adminPort must then be free
  # on the nodes, where the kubelet has 10250, and the namespace's Pod Security level must be privileged.
  hostNetwork: false
# The port of Rollcall's pods for health checks and metrics.
adminPort: 8081

# For the pods of the Deployment and of the hook. The image runs as the user 65532. Set runAsUser only if a policy requires
# it: OpenShift assigns a user itself, and its default policy refuses any other.
securityContext:
  runAsNonRoot: true
  seccompProfile: {type: RuntimeDefault}
containerSecurityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}

certificate:
  # chart: the chart generates a CA and a certificate for ten years, and keeps both across upgrades.
  # cert-manager: cert-manager issues and renews them.
  # secret: you provide the Secret rollcall-tls, with tls.crt, tls.key and ca.crt.
  source: chart

replicas: 2
# From docs/dev/performance.md. There is no CPU limit: throttling would delay every pod.
resources:
  requests: {cpu: 100m, memory: 96Mi}
  limits: {memory: 512Mi}
# No group can start without Rollcall, so its pods must not be preempted to make room for one.
priorityClassName: system-cluster-critical
nodeSelector: {}
tolerations: []
affinity: {}
topologySpreadConstraints:
  - topologyKey: kubernetes.io/hostname
    maxSkew: 1
    whenUnsatisfiable: DoNotSchedule
    nodeTaintsPolicy: Honor
    matchLabelKeys: [pod-template-hash]
    labelSelector:
      matchLabels:
        app.kubernetes.io/name: rollcall
podLabels: {}
podAnnotations: {}
# More flags for `rollcall serve`, such as --scheduler-provider=volcano.
extraArgs: []

monitoring:
  # These two need the Prometheus Operator.
  serviceMonitor: false
  alerts: false
  # A ConfigMap labelled grafana_dashboard, which Grafana's sidecar loads.
  dashboard: false
  # For all three, such as the label by which your Prometheus selects them.
  labels: {}
# Leaves the metrics open only to namespaces labelled `metrics: enabled`.
networkPolicy: false

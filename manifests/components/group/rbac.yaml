apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: rollcall-group-controller
rules:
  - {apiGroups: [apps], resources: [statefulsets, deployments, replicasets], verbs: [get, list, watch]}
  - {apiGroups: [batch], resources: [jobs], verbs: [get, list, watch]}
  - apiGroups: [""]
    resources: [configmaps, serviceaccounts, services]
    verbs: [get, list, watch, create, patch, delete]
  # `patch` sets the annotation that makes the kubelet refresh mounted files.
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch, patch]}
  # A member is evicted when its node is unreachable and the rest of its group has stopped.
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  # Rollcall never execs, but Kubernetes lets it put only permissions that it has itself in a launcher's Role.
  - {apiGroups: [""], resources: [pods/exec], verbs: [get, create]}
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [roles, rolebindings]
    verbs: [get, list, watch, create, patch, delete]
  # `list` finds why a pod's creation was rejected.
  - {apiGroups: [""], resources: [events], verbs: [create, list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: rollcall-group-controller
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: rollcall-group-controller}
subjects:
  - {kind: ServiceAccount, name: rollcall, namespace: rollcall-system}

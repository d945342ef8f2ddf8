apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: rollcall-mpijob-controller
rules:
  # `delete` is for ttlSecondsAfterFinished.
  - {apiGroups: [rollcall.dev], resources: [mpijobs], verbs: [get, list, watch, delete]}
  - {apiGroups: [rollcall.dev], resources: [mpijobs/status], verbs: [patch]}
  - apiGroups: [""]
    resources: [configmaps, serviceaccounts, services]
    verbs: [get, list, watch, create, patch, delete]
  - {apiGroups: [apps], resources: [statefulsets], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [batch], resources: [jobs], verbs: [get, list, watch, create, patch, delete]}
  # `patch` sets the annotation that makes the kubelet refresh mounted files.
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch, patch]}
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
  name: rollcall-mpijob-controller
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: rollcall-mpijob-controller}
subjects:
  - {kind: ServiceAccount, name: rollcall, namespace: rollcall-system}
---
# For users: these two become part of Kubernetes' roles `view`, `edit` and `admin`.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: rollcall-mpijob-view
  labels:
    rbac.authorization.k8s.io/aggregate-to-view: "true"
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
rules:
  - {apiGroups: [rollcall.dev], resources: [mpijobs, mpijobs/status, mpijobs/scale], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: rollcall-mpijob-edit
  labels:
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
rules:
  - {apiGroups: [rollcall.dev], resources: [mpijobs], verbs: [create, update, patch, delete, deletecollection]}
  - {apiGroups: [rollcall.dev], resources: [mpijobs/scale], verbs: [update, patch]}

apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: rollcall-mpijob-controller
  namespace: training
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: rollcall-mpijob-controller}
subjects:
  - {kind: ServiceAccount, name: rollcall, namespace: rollcall-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: rollcall-group-controller
  namespace: training
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: rollcall-group-controller}
subjects:
  - {kind: ServiceAccount, name: rollcall, namespace: rollcall-system}

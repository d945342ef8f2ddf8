apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: rollcall-lease
  namespace: rollcall-system
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [rollcall], verbs: [get, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: rollcall-lease
  namespace: rollcall-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: rollcall-lease}
subjects:
  - {kind: ServiceAccount, name: rollcall, namespace: rollcall-system}
---
# If a pod was never ready, only its Node shows that the node is lost. Nodes are cluster-scoped, so this is a ClusterRole.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: rollcall-nodes
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: rollcall-nodes
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: rollcall-nodes}
subjects:
  - {kind: ServiceAccount, name: rollcall, namespace: rollcall-system}

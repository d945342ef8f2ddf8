apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: rollcall-spark-history-controller
rules:
  - {apiGroups: [rollcall.dev], resources: [sparkhistoryservers], verbs: [get, list, watch]}
  - {apiGroups: [rollcall.dev], resources: [sparkhistoryservers/status], verbs: [patch]}
  - apiGroups: [""]
    resources: [configmaps, serviceaccounts, services]
    verbs: [get, list, watch, create, patch, delete]
  - {apiGroups: [apps], resources: [statefulsets], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [get, list, watch, create, patch, delete]}
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [rolebindings]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterroles]
    resourceNames: [rollcall-spark-history]
    verbs: [bind]
  - {apiGroups: [""], resources: [events], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: rollcall-spark-history-controller
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: rollcall-spark-history-controller}
subjects:
  - {kind: ServiceAccount, name: rollcall, namespace: rollcall-system}
---
# Each server's ServiceAccount is bound to this. On OpenShift, grant the use of an SCC here.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: rollcall-spark-history
rules: []
---
# For users: these two become part of Kubernetes' roles `view`, `edit` and `admin`.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: rollcall-spark-history-view
  labels:
    rbac.authorization.k8s.io/aggregate-to-view: "true"
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
rules:
  - {apiGroups: [rollcall.dev], resources: [sparkhistoryservers, sparkhistoryservers/status], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: rollcall-spark-history-edit
  labels:
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
rules:
  - {apiGroups: [rollcall.dev], resources: [sparkhistoryservers], verbs: [create, update, patch, delete, deletecollection]}

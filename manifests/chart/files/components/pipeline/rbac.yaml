apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: rollcall-pipeline-controller
rules:
  - {apiGroups: [rollcall.dev], resources: [clusterpipelines], verbs: [get, list, watch, create]}
  - {apiGroups: [rollcall.dev], resources: [clusterpipelines/status], verbs: [patch]}
  - apiGroups: [""]
    resources: [namespaces]
    resourceNames: [rollcall-pipeline]
    verbs: [get, list, watch, create, patch, delete]
  # The namespace does not exist yet, so these rules are limited by resource name.
  # fence.yaml also limits some to the namespace.
  - apiGroups: [""]
    resources: [configmaps, persistentvolumeclaims, secrets, serviceaccounts, services]
    resourceNames: [jenkins]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [apps]
    resources: [deployments]
    resourceNames: [jenkins]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [rolebindings]
    resourceNames: [jenkins, rollcall-pipeline-records]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterroles]
    resourceNames: [rollcall-pipeline-agents, rollcall-pipeline-records]
    verbs: [bind]
  - {apiGroups: [""], resources: [events], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: rollcall-pipeline-controller
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: rollcall-pipeline-controller}
subjects:
  - {kind: ServiceAccount, name: rollcall, namespace: rollcall-system}
---
# Bound to Jenkins, in its namespace alone.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: rollcall-pipeline-agents
rules:
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch, create, patch, update, delete]}
  - {apiGroups: [""], resources: [pods/exec], verbs: [get, create]}
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
  - {apiGroups: [""], resources: [events], verbs: [list, watch]}
---
# Bound to Rollcall, in that namespace alone.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: rollcall-pipeline-records
rules:
  - {apiGroups: [""], resources: [configmaps, secrets], verbs: [deletecollection]}
  - {apiGroups: [batch], resources: [jobs], verbs: [deletecollection]}

# The RBAC permissions of the Job that registers the webhooks. `make deploy` and the chart grant them only while it runs.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: rollcall-register
  namespace: rollcall-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: rollcall-register
rules:
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: [00-rollcall]
    verbs: [get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: rollcall-register
  namespace: rollcall-system
rules:
  # The probe is a dry run of a ConfigMap's creation.
  - {apiGroups: [""], resources: [configmaps], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: rollcall-register
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: rollcall-register}
subjects:
  - {kind: ServiceAccount, name: rollcall-register, namespace: rollcall-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: rollcall-register
  namespace: rollcall-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: rollcall-register}
subjects:
  - {kind: ServiceAccount, name: rollcall-register, namespace: rollcall-system}

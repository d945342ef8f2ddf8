apiVersion: v1
kind: Namespace
metadata:
  name: rollcall-system
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
# GKE admits pods of this priority class only in a namespace that has a quota for it.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: rollcall-critical-pods
  namespace: rollcall-system
spec:
  hard: {pods: "100"}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [system-cluster-critical]}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: rollcall
  namespace: rollcall-system
automountServiceAccountToken: false

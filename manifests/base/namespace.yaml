apiVersion: v1
kind: Namespace
metadata:
  name: rollcall-system
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: rollcall
  namespace: rollcall-system
automountServiceAccountToken: false

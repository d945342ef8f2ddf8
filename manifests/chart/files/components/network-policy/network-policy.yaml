apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: rollcall
  namespace: rollcall-system
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: rollcall
  policyTypes: [Ingress]
  ingress:
    # The API server is not a pod, and its addresses differ between clusters: add them as `from: [{ipBlock: ...}]`.
    - ports: [{port: https}]
    - ports: [{port: admin}]
      from:
        - namespaceSelector:
            matchLabels: {metrics: enabled}

apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: rollcall
  namespace: rollcall-system
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: rollcall
  endpoints:
    # The label `namespace` of an incident is its job's namespace, and not Rollcall's.
    - {port: admin, path: /metrics, honorLabels: true}

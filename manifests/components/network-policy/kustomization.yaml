# Restricts which pods can reach Rollcall's metrics.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - network-policy.yaml

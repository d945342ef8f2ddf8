# The webhook alone: no RBAC and no token. An overlay must provide the Secret rollcall-tls and a caBundle.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespace.yaml
  - deployment.yaml
  - service.yaml
  - webhooks.yaml
configurations:
  - agent-image.yaml
images:
  - name: rollcall
    newTag: 0.3.0

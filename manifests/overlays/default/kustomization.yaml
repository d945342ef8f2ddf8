# With a certificate from cert-manager.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../base
components:
  - ../../components/cert-manager
  - ../../components/controllers
  - ../../components/mpijob
  - ../../components/group

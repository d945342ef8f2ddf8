# The serving certificate from cert-manager.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - certificates.yaml
patches:
  - target: {group: admissionregistration.k8s.io, name: 00-rollcall}
    patch: |
      - op: add
        path: /metadata/annotations
        value: {cert-manager.io/inject-ca-from: rollcall-system/rollcall-ca}

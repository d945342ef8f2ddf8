# MPIJob: its CRD and its controller. Needs ../controllers.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - crd.yaml
  - rbac.yaml
patches:
  - target: {kind: Deployment, name: rollcall}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --controllers=mpijob}

# The controller behind `mpi`, `files`, `wait-for` and an Indexed Job's Service. Needs ../controllers.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - rbac.yaml
patches:
  - target: {kind: Deployment, name: rollcall}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --controllers=group}

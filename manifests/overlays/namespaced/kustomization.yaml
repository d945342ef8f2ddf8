# The default overlay with its controllers limited to one namespace, here "training". For each further namespace, add
# a flag below and a pair of bindings.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../default
  - bindings.yaml
patches:
  - target: {kind: ClusterRoleBinding, name: rollcall-.*-controller}
    patch: |
      $patch: delete
      kind: ClusterRoleBinding
      metadata: {name: every}
  - target: {kind: Deployment, name: rollcall}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --watch-namespace=training}

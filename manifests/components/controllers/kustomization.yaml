# What any controller needs: a token, the Lease, read access to Nodes, the agent's image, and the policy that
# protects kube-system.
# Include this component once, before the controllers' own.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - rbac.yaml
  - fence.yaml
patches:
  - target: {kind: Deployment, name: rollcall}
    patch: |
      - {op: replace, path: /spec/template/spec/automountServiceAccountToken, value: true}
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --leader-elect}
      - op: add
        path: /spec/template/spec/containers/0/env
        value:
          - name: ROLLCALL_AGENT_IMAGE
            valueFrom: {fieldRef: {fieldPath: "metadata.annotations['agent-image']"}}
      - op: replace
        path: /spec/template/spec/containers/0/resources
        value: {requests: {cpu: 100m, memory: 96Mi}, limits: {memory: 512Mi}}

# With a certificate of your own, in the folder certs beside this file:
#
#   rollcall certs --dir manifests/overlays/own-certs/certs --host rollcall.rollcall-system.svc
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../base
components:
  - ../../components/controllers
  - ../../components/mpijob
  - ../../components/group
secretGenerator:
  - name: rollcall-tls
    namespace: rollcall-system
    type: kubernetes.io/tls
    files: [certs/tls.crt, certs/tls.key, certs/ca.crt]
    # The running pods reload it.
    options: {disableNameSuffixHash: true}
replacements:
  - source: {kind: Secret, name: rollcall-tls, fieldPath: "data.[ca.crt]"}
    targets:
      - select: {group: admissionregistration.k8s.io, name: 00-rollcall}
        fieldPaths: [webhooks.*.clientConfig.caBundle]
        options: {create: true}

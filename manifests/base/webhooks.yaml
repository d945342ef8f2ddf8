# The API server calls mutating webhooks in the order of their configurations' names, and whichever runs first
# decides the TPU variables. This name sorts before upstream's, which starts with "lws-".
#
# Objects that are being deleted are left out, so that an outage cannot hold up their finalizers.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: 00-rollcall
webhooks:
  - name: pods.rollcall.dev
    clientConfig:
      service: {name: rollcall, namespace: rollcall-system, path: /mutate--v1-pod}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
    objectSelector:
      matchExpressions:
        - {key: leaderworkerset.sigs.k8s.io/name, operator: Exists}
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [rollcall-system]}
    # A container that a later webhook adds gets its variables too.
    reinvocationPolicy: IfNeeded
    failurePolicy: Fail
    sideEffects: None
    admissionReviewVersions: [v1]
  - name: leaderworkersets.rollcall.dev
    clientConfig:
      service: {name: rollcall, namespace: rollcall-system, path: /mutate-leaderworkerset-x-k8s-io-v1-leaderworkerset}
    rules:
      - {apiGroups: [leaderworkerset.x-k8s.io], apiVersions: [v1], resources: [leaderworkersets], operations: [CREATE, UPDATE]}
    matchConditions:
      - {name: not-being-deleted, expression: "!has(object.metadata.deletionTimestamp)"}
    failurePolicy: Fail
    sideEffects: None
    admissionReviewVersions: [v1]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: 00-rollcall
webhooks:
  - name: pods.rollcall.dev
    clientConfig:
      service: {name: rollcall, namespace: rollcall-system, path: /validate--v1-pod}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
    objectSelector:
      matchExpressions:
        - {key: leaderworkerset.sigs.k8s.io/name, operator: Exists}
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [rollcall-system]}
    failurePolicy: Fail
    sideEffects: None
    admissionReviewVersions: [v1]
  # This one fails open, or an outage would keep pods' finalizers from being removed.
  - name: pod-updates.rollcall.dev
    clientConfig:
      service: {name: rollcall, namespace: rollcall-system, path: /validate--v1-pod}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [UPDATE]}
    objectSelector:
      matchExpressions:
        - {key: leaderworkerset.sigs.k8s.io/name, operator: Exists}
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [rollcall-system]}
    timeoutSeconds: 2
    failurePolicy: Ignore
    sideEffects: None
    admissionReviewVersions: [v1]
  - name: leaderworkersets.rollcall.dev
    clientConfig:
      service: {name: rollcall, namespace: rollcall-system, path: /validate-leaderworkerset-x-k8s-io-v1-leaderworkerset}
    rules:
      - {apiGroups: [leaderworkerset.x-k8s.io], apiVersions: [v1], resources: [leaderworkersets], operations: [CREATE, UPDATE]}
    matchConditions:
      - {name: not-being-deleted, expression: "!has(object.metadata.deletionTimestamp)"}
    failurePolicy: Fail
    sideEffects: None
    admissionReviewVersions: [v1]
  - name: disaggregatedsets.rollcall.dev
    clientConfig:
      service: {name: rollcall, namespace: rollcall-system, path: /validate-disaggregatedset-x-k8s-io-v1-disaggregatedset}
    rules:
      - {apiGroups: [disaggregatedset.x-k8s.io], apiVersions: [v1], resources: [disaggregatedsets], operations: [CREATE, UPDATE]}
    matchConditions:
      - {name: not-being-deleted, expression: "!has(object.metadata.deletionTimestamp)"}
    failurePolicy: Fail
    sideEffects: None
    admissionReviewVersions: [v1]
  # Rollcall's own kinds. An entry costs nothing while its CRD is not installed.
  - name: mpijobs.rollcall.dev
    clientConfig:
      service: {name: rollcall, namespace: rollcall-system, path: /validate-rollcall-dev-v1alpha1-mpijob}
    rules:
      - {apiGroups: [rollcall.dev], apiVersions: [v1alpha1], resources: [mpijobs], operations: [CREATE, UPDATE]}
    matchConditions:
      - {name: not-being-deleted, expression: "!has(object.metadata.deletionTimestamp)"}
    failurePolicy: Fail
    sideEffects: None
    admissionReviewVersions: [v1]
  - name: sparkhistoryservers.rollcall.dev
    clientConfig:
      service: {name: rollcall, namespace: rollcall-system, path: /validate-rollcall-dev-v1alpha1-sparkhistoryserver}
    rules:
      - {apiGroups: [rollcall.dev], apiVersions: [v1alpha1], resources: [sparkhistoryservers], operations: [CREATE, UPDATE]}
    matchConditions:
      - {name: not-being-deleted, expression: "!has(object.metadata.deletionTimestamp)"}
    failurePolicy: Fail
    sideEffects: None
    admissionReviewVersions: [v1]
  - name: clusterpipelines.rollcall.dev
    clientConfig:
      service: {name: rollcall, namespace: rollcall-system, path: /validate-rollcall-dev-v1alpha1-clusterpipeline}
    rules:
      - {apiGroups: [rollcall.dev], apiVersions: [v1alpha1], resources: [clusterpipelines], operations: [CREATE, UPDATE]}
    matchConditions:
      - {name: not-being-deleted, expression: "!has(object.metadata.deletionTimestamp)"}
    failurePolicy: Fail
    sideEffects: None
    admissionReviewVersions: [v1]

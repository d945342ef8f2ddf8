# The API server calls mutating webhooks in the order of their configurations' names, and whichever runs first
# decides the TPU variables. This name sorts before that of the LeaderWorkerSet webhook, which starts with "lws-".
#
# Objects that are being deleted are left out, so that an outage cannot hold up their finalizers. So are Jobs and
# JobSets with no rollcall.dev/ annotation on a pod template. Each step of those conditions allows for a missing field,
# because one that fails to evaluate rejects the object.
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
  - name: job-pods.rollcall.dev
    clientConfig:
      service: {name: rollcall, namespace: rollcall-system, path: /mutate--v1-pod}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
    objectSelector:
      matchExpressions:
        - {key: rollcall.dev/kind, operator: Exists}
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [rollcall-system]}
    reinvocationPolicy: IfNeeded
    failurePolicy: Fail
    sideEffects: None
    admissionReviewVersions: [v1]
  - name: jobs.rollcall.dev
    clientConfig:
      service: {name: rollcall, namespace: rollcall-system, path: /mutate-batch-v1-job}
    rules:
      - {apiGroups: [batch], apiVersions: [v1], resources: [jobs], operations: [CREATE, UPDATE]}
    # An MPIJob's launcher is left alone.
    objectSelector:
      matchExpressions:
        - {key: rollcall.dev/controller, operator: DoesNotExist}
    matchConditions:
      - {name: not-being-deleted, expression: "!has(object.metadata.deletionTimestamp)"}
      - name: asks
        expression: >-
          object.?spec.template.metadata.annotations.orValue({}).exists(key, key.startsWith('rollcall.dev/'))
      # So that a Job can be suspended and resumed while Rollcall is down, also by Kueue. That changes where the pods
      # may run, and labels and annotations that decide nothing here.
      - name: pods-change
        expression: >-
          oldObject == null
          || object.spec.?parallelism != oldObject.spec.?parallelism
          || object.spec.?completions != oldObject.spec.?completions
          || object.spec.template != oldObject.spec.template
          && [[object.spec.template, oldObject.spec.template], [oldObject.spec.template, object.spec.template]].exists(pair,
          pair[0].spec.exists(field,
          !(field in ['nodeSelector', 'tolerations', 'schedulingGates']) && pair[0].spec[?field] != pair[1].spec[?field])
          || ['labels', 'annotations'].exists(tags, pair[0].?metadata[?tags].orValue({}).exists(key,
          key.matches('^(rollcall.dev|jobset.sigs.k8s.io|leaderworkerset.sigs.k8s.io|kubectl.kubernetes.io)/')
          && pair[0].?metadata[?tags][?key] != pair[1].?metadata[?tags][?key])))
    reinvocationPolicy: IfNeeded
    failurePolicy: Fail
    sideEffects: None
    admissionReviewVersions: [v1]
  - name: jobsets.rollcall.dev
    clientConfig:
      service: {name: rollcall, namespace: rollcall-system, path: /mutate-jobset-x-k8s-io-v1alpha2-jobset}
    rules:
      - {apiGroups: [jobset.x-k8s.io], apiVersions: [v1alpha2], resources: [jobsets], operations: [CREATE, UPDATE]}
    matchConditions:
      - {name: not-being-deleted, expression: "!has(object.metadata.deletionTimestamp)"}
      - name: asks
        expression: >-
          object.?spec.replicatedJobs.orValue([]).exists(job,
          job.?template.spec.template.metadata.annotations.orValue({}).exists(key, key.startsWith('rollcall.dev/')))
      - name: pods-change
        expression: oldObject == null || object.?spec.replicatedJobs != oldObject.?spec.replicatedJobs
    reinvocationPolicy: IfNeeded
    failurePolicy: Fail
    sideEffects: None
    admissionReviewVersions: [v1]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: 00-rollcall
webhooks:
  # A pod that a later webhook changes goes to the mutator again, which repeats its checks. So the validator is only
  # for a LeaderWorkerSet pod that lacks an index, or that the LeaderWorkerSet webhook has not put in its gang. Three selectors
  # express this, because evaluating one matchCondition would add a tenth to what admission costs every pod.
  - name: pods.rollcall.dev
    clientConfig:
      service: {name: rollcall, namespace: rollcall-system, path: /validate--v1-pod}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
    objectSelector:
      matchExpressions:
        - {key: leaderworkerset.sigs.k8s.io/name, operator: Exists}
        - {key: leaderworkerset.sigs.k8s.io/group-index, operator: DoesNotExist}
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [rollcall-system]}
    failurePolicy: Fail
    sideEffects: None
    admissionReviewVersions: [v1]
  - name: worker-pods.rollcall.dev
    clientConfig:
      service: {name: rollcall, namespace: rollcall-system, path: /validate--v1-pod}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
    objectSelector:
      matchExpressions:
        - {key: leaderworkerset.sigs.k8s.io/name, operator: Exists}
        - {key: leaderworkerset.sigs.k8s.io/worker-index, operator: DoesNotExist}
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [rollcall-system]}
    failurePolicy: Fail
    sideEffects: None
    admissionReviewVersions: [v1]
  - name: gang-pods.rollcall.dev
    clientConfig:
      service: {name: rollcall, namespace: rollcall-system, path: /validate--v1-pod}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
    objectSelector:
      matchExpressions:
        - {key: leaderworkerset.sigs.k8s.io/name, operator: Exists}
        - {key: rollcall.dev/awaits-gang, operator: Exists}
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [rollcall-system]}
    failurePolicy: Fail
    sideEffects: None
    admissionReviewVersions: [v1]
  # This webhook fails open, because otherwise an outage would keep pods' finalizers from being removed.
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
    matchConditions:
      - name: identity-changes
        expression: >-
          ['name', 'group-index', 'group-key', 'worker-index', 'subgroup-index', 'subgroup-key']
          .map(name, 'leaderworkerset.sigs.k8s.io/' + name)
          .exists(key, object.metadata.?labels[key] != oldObject.metadata.?labels[key])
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
  - name: job-pods.rollcall.dev
    clientConfig:
      service: {name: rollcall, namespace: rollcall-system, path: /validate--v1-pod}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
    objectSelector:
      matchExpressions:
        - {key: rollcall.dev/kind, operator: Exists}
        # The mutator adds this label.
        - {key: rollcall.dev/group, operator: DoesNotExist}
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [rollcall-system]}
    failurePolicy: Fail
    sideEffects: None
    admissionReviewVersions: [v1]
  - name: jobs.rollcall.dev
    clientConfig:
      service: {name: rollcall, namespace: rollcall-system, path: /validate-batch-v1-job}
    rules:
      - {apiGroups: [batch], apiVersions: [v1], resources: [jobs], operations: [CREATE, UPDATE]}
    objectSelector:
      matchExpressions:
        - {key: rollcall.dev/controller, operator: DoesNotExist}
    matchConditions:
      - {name: not-being-deleted, expression: "!has(object.metadata.deletionTimestamp)"}
      - name: asks
        expression: >-
          object.?spec.template.metadata.annotations.orValue({}).exists(key, key.startsWith('rollcall.dev/'))
      - name: pods-change
        expression: >-
          oldObject == null
          || object.spec.?parallelism != oldObject.spec.?parallelism
          || object.spec.?completions != oldObject.spec.?completions
          || object.spec.template != oldObject.spec.template
          && [[object.spec.template, oldObject.spec.template], [oldObject.spec.template, object.spec.template]].exists(pair,
          pair[0].spec.exists(field,
          !(field in ['nodeSelector', 'tolerations', 'schedulingGates']) && pair[0].spec[?field] != pair[1].spec[?field])
          || ['labels', 'annotations'].exists(tags, pair[0].?metadata[?tags].orValue({}).exists(key,
          key.matches('^(rollcall.dev|jobset.sigs.k8s.io|leaderworkerset.sigs.k8s.io|kubectl.kubernetes.io)/')
          && pair[0].?metadata[?tags][?key] != pair[1].?metadata[?tags][?key])))
    failurePolicy: Fail
    sideEffects: None
    admissionReviewVersions: [v1]
  - name: jobsets.rollcall.dev
    clientConfig:
      service: {name: rollcall, namespace: rollcall-system, path: /validate-jobset-x-k8s-io-v1alpha2-jobset}
    rules:
      - {apiGroups: [jobset.x-k8s.io], apiVersions: [v1alpha2], resources: [jobsets], operations: [CREATE, UPDATE]}
    matchConditions:
      - {name: not-being-deleted, expression: "!has(object.metadata.deletionTimestamp)"}
      - name: asks
        expression: >-
          object.?spec.replicatedJobs.orValue([]).exists(job,
          job.?template.spec.template.metadata.annotations.orValue({}).exists(key, key.startsWith('rollcall.dev/')))
      - name: pods-change
        expression: oldObject == null || object.?spec.replicatedJobs != oldObject.?spec.replicatedJobs
    failurePolicy: Fail
    sideEffects: None
    admissionReviewVersions: [v1]
  # This webhook only warns, and fails open: the CronJob's Jobs are validated again when they are created.
  - name: cronjobs.rollcall.dev
    clientConfig:
      service: {name: rollcall, namespace: rollcall-system, path: /validate-batch-v1-cronjob}
    rules:
      - {apiGroups: [batch], apiVersions: [v1], resources: [cronjobs], operations: [CREATE, UPDATE]}
    matchConditions:
      - {name: not-being-deleted, expression: "!has(object.metadata.deletionTimestamp)"}
      - name: asks
        expression: >-
          object.?spec.jobTemplate.spec.template.metadata.annotations.orValue({}).exists(key, key.startsWith('rollcall.dev/'))
    timeoutSeconds: 2
    failurePolicy: Ignore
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

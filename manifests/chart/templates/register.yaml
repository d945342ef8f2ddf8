{{- /* The hook that registers the webhooks once they answer. Its RBAC objects exist only while it runs. */}}

{{- /* Takes a weight. Hooks are created in the order of their weights. */}}
{{- define "rollcall.hook" -}}
helm.sh/hook: post-install,post-upgrade,post-rollback
helm.sh/hook-weight: {{ quote . }}
helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded,hook-failed
{{- end }}

{{- $namespace := quote .Release.Namespace }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: rollcall-register
  namespace: {{ $namespace }}
  annotations: {{- include "rollcall.hook" 0 | nindent 4 }}
data:
  webhooks.yaml: |
    {{- include "rollcall.webhooks" . | trim | nindent 4 }}
{{- range include "rollcall.objects" (list . "register/rbac.yaml") | fromJsonArray }}
{{- $weight := ternary 1 0 (hasSuffix "Binding" .kind) }}
{{- $_ := set .metadata "annotations" (include "rollcall.hook" $weight | fromYaml) }}
---
{{ toYaml . }}
{{- end }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: rollcall-register
  namespace: {{ $namespace }}
  annotations:
    {{- include "rollcall.hook" 2 | nindent 4 }}
    helm.sh/hook-output-log-policy: hook-failed
spec:
  backoffLimit: 1
  template:
    metadata:
      # A mesh's sidecar would keep the Job from ending.
      labels: {app.kubernetes.io/name: rollcall-register, sidecar.istio.io/inject: "false"}
      annotations: {linkerd.io/inject: disabled}
    spec:
      {{- include "rollcall.pod" . | nindent 6 }}
      {{- with (.Values.affinity).nodeAffinity }}
      affinity: {nodeAffinity: {{ toJson . }}}
      {{- end }}
      serviceAccountName: rollcall-register
      restartPolicy: Never
      containers:
        - name: register
          {{- include "rollcall.container" . | nindent 10 }}
          args: [agent, register, --webhooks=/etc/rollcall/hook/webhooks.yaml, --ca=/etc/rollcall/tls/ca.crt, --timeout=120]
          resources:
            requests: {cpu: 10m, memory: 32Mi}
            limits: {memory: 128Mi}
          volumeMounts:
            - {name: hook, mountPath: /etc/rollcall/hook, readOnly: true}
            - {name: tls, mountPath: /etc/rollcall/tls, readOnly: true}
      volumes:
        - name: hook
          configMap: {name: rollcall-register}
        - name: tls
          secret:
            secretName: rollcall-tls
            items: [{key: ca.crt, path: ca.crt}]

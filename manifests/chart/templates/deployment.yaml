{{- $controllers := include "rollcall.controllers" . | fromJsonArray -}}
{{- $webhook := .Values.webhook -}}
{{- if eq (int $webhook.securePort) (int .Values.adminPort) -}}
  {{- fail "webhook.securePort and adminPort must differ" -}}
{{- end -}}
{{- if and $webhook.hostNetwork (has 10250 (list (int $webhook.securePort) (int .Values.adminPort))) -}}
  {{- fail "with webhook.hostNetwork, 10250 is the kubelet's port: choose another, such as 10260" -}}
{{- end -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: rollcall
  namespace: {{ quote .Release.Namespace }}
  labels:
    app.kubernetes.io/name: rollcall
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    {{- /* Two replicas cannot share a node's ports, so an additional replica might never be scheduled. */}}
    {{- if and $webhook.hostNetwork (gt (int .Values.replicas) 1) }}
    rollingUpdate: {maxUnavailable: 1, maxSurge: 0}
    {{- else }}
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
    {{- end }}
  selector:
    matchLabels:
      app.kubernetes.io/name: rollcall
  template:
    metadata:
      labels: {{ merge (dict "app.kubernetes.io/name" "rollcall") (.Values.podLabels | default dict) | toJson }}
      annotations: {{ merge (dict "agent-image" (include "rollcall.image" .)) (.Values.podAnnotations | default dict) | toJson }}
    spec:
      {{- include "rollcall.pod" . | nindent 6 }}
      {{- if $webhook.hostNetwork }}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      {{- end }}
      serviceAccountName: rollcall
      automountServiceAccountToken: {{ not (empty $controllers) }}
      {{- range $field, $value := pick .Values "priorityClassName" "affinity" "topologySpreadConstraints" }}
      {{- if $value }}
      {{ $field }}: {{ toJson $value }}
      {{- end }}
      {{- end }}
      containers:
        - name: rollcall
          {{- include "rollcall.container" . | nindent 10 }}
          args:
            - serve
            - --listen=[::]:{{ int $webhook.securePort }}
            - --admin-listen=[::]:{{ int .Values.adminPort }}
            - --cert-dir=/etc/rollcall/tls
            - --log-format=json
            {{- if $controllers }}
            - --leader-elect
            {{- end }}
            {{- range $controllers }}
            - --controllers={{ . }}
            {{- end }}
            {{- range .Values.watchNamespaces }}
            - --watch-namespace={{ . }}
            {{- end }}
            {{- if not .Values.mpi }}
            - --no-mpi
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          {{- if $controllers }}
          env:
            - name: ROLLCALL_AGENT_IMAGE
              valueFrom: {fieldRef: {fieldPath: "metadata.annotations['agent-image']"}}
          {{- end }}
          ports:
            - {name: https, containerPort: {{ int $webhook.securePort }} }
            - {name: admin, containerPort: {{ int .Values.adminPort }} }
          readinessProbe:
            httpGet: {path: /readyz, port: admin}
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            httpGet: {path: /healthz, port: admin}
            timeoutSeconds: 5
          resources: {{ .Values.resources | default dict | toJson }}
          volumeMounts:
            - {name: tls, mountPath: /etc/rollcall/tls, readOnly: true}
      volumes:
        - name: tls
          secret: {secretName: rollcall-tls}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: rollcall
  namespace: {{ quote .Release.Namespace }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: rollcall
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: rollcall
  namespace: {{ quote .Release.Namespace }}
automountServiceAccountToken: false
{{- if eq (.Values.priorityClassName | default "") "system-cluster-critical" }}
---
# GKE admits pods of this priority class only in a namespace that has a quota for it.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: rollcall-critical-pods
  namespace: {{ quote .Release.Namespace }}
spec:
  hard: {pods: "100"}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [system-cluster-critical]}
{{- end }}
{{- include "rollcall.documents" (list . "base/service.yaml") }}
{{- if .Values.networkPolicy }}
{{- include "rollcall.documents" (list . "components/network-policy/network-policy.yaml") }}
{{- end }}

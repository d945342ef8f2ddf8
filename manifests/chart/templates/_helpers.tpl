{{/* The image's whole name. */}}
{{- define "rollcall.image" -}}
{{- $repository := required "set image.repository to where you pushed the image, such as example.com/rollcall" .Values.image.repository -}}
{{- if regexMatch "[:@][^/]*$" $repository -}}
  {{- fail (printf "image.repository is %q: put its tag in image.tag, or its digest in image.digest" $repository) -}}
{{- end -}}
{{- if .Values.image.digest -}}
  {{- $repository }}@{{ .Values.image.digest -}}
{{- else -}}
  {{- $repository }}:{{ .Values.image.tag | default .Chart.AppVersion -}}
{{- end -}}
{{- end }}

{{/* The controllers that are on, as a JSON list of the names that --controllers takes. */}}
{{- define "rollcall.controllers" -}}
{{- $switches := .Values.controllers -}}
{{- if and $switches.mpijob (not .Values.mpi) -}}
  {{- fail "controllers.mpijob needs mpi=true, which grants pods/exec" -}}
{{- end -}}
{{- $on := list -}}
{{- if dig "mpijob" .Values.mpi $switches }}{{ $on = append $on "mpijob" }}{{ end -}}
{{- if $switches.group }}{{ $on = append $on "group" }}{{ end -}}
{{- if $switches.sparkHistory }}{{ $on = append $on "spark-history" }}{{ end -}}
{{- if $switches.pipeline }}{{ $on = append $on "pipeline" }}{{ end -}}
{{- toJson $on -}}
{{- end }}

{{/* Takes (list $ PATH). The objects of files/PATH as a JSON list, moved to the release's namespace. */}}
{{- define "rollcall.objects" -}}
{{- $root := first . -}}
{{- $namespace := $root.Release.Namespace -}}
{{- $text := $root.Files.Get (print "files/" (last .)) -}}
{{/* Where the name is a whole value it is quoted, so that a namespace such as "on" stays a string. */}}
{{- $text = $text | replace "namespace: rollcall-system" (print "namespace: " (quote $namespace)) -}}
{{- $text = regexReplaceAll "([.:])rollcall-system([.:])" $text (print "${1}" $namespace "${2}") -}}
{{- $objects := list -}}
{{- range splitList "\n---\n" $text }}{{ $objects = append $objects (fromYaml .) }}{{ end -}}
{{- toJson $objects -}}
{{- end }}

{{/* Takes (list $ PATH). The same objects, as YAML documents. */}}
{{- define "rollcall.documents" -}}
{{- range include "rollcall.objects" . | fromJsonArray }}
---
{{ toYaml . }}
{{- end }}
{{- end }}

{{/* What the pods of the Deployment and of the hook have in common. */}}
{{- define "rollcall.pod" -}}
enableServiceLinks: false
securityContext: {{ .Values.securityContext | default dict | toJson }}
{{- range $field, $value := pick .Values "imagePullSecrets" "nodeSelector" "tolerations" }}
{{- if $value }}
{{ $field }}: {{ toJson $value }}
{{- end }}
{{- end }}
{{- end }}

{{/* The same for their containers. */}}
{{- define "rollcall.container" -}}
image: {{ include "rollcall.image" . | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
securityContext: {{ .Values.containerSecurityContext | default dict | toJson }}
{{- end }}

{{/* The two webhook configurations, as YAML documents. */}}
{{- define "rollcall.webhooks" -}}
{{- range include "rollcall.objects" (list . "base/webhooks.yaml") | fromJsonArray }}
{{- /* The release may share its namespace with jobs. Rollcall's own pods have no label that a webhook selects. */}}
{{- range $webhook := .webhooks }}
  {{- $_ := unset $webhook "namespaceSelector" }}
  {{- with $.Values.webhook.namespaceSelector }}{{ $_ := set $webhook "namespaceSelector" . }}{{ end }}
{{- end }}
---
{{ toYaml . }}
{{- end }}
{{- end }}

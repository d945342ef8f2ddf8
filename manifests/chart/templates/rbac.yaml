{{- $controllers := include "rollcall.controllers" . | fromJsonArray -}}
{{- if $controllers }}
{{- include "rollcall.documents" (list . "components/controllers/rbac.yaml") }}
{{- end }}
{{- if and $controllers (not (has "kube-system" (.Values.watchNamespaces | default list))) }}
{{- include "rollcall.documents" (list . "components/controllers/fence.yaml") }}
{{- end }}
{{- if has "pipeline" $controllers }}
{{- include "rollcall.documents" (list . "components/pipeline/fence.yaml") }}
{{- end }}

{{- range $controller := $controllers }}
{{- range $object := include "rollcall.objects" (list $ (printf "components/%s/rbac.yaml" $controller)) | fromJsonArray }}

{{- /* Only MPI launchers need pods/exec, ServiceAccounts, Roles and RoleBindings. */}}
{{- if and (eq $controller "group") (eq .kind "ClusterRole") (not $.Values.mpi) }}
  {{- $rules := list }}
  {{- range $rule := .rules }}
    {{- with without $rule.resources "pods/exec" "serviceaccounts" "roles" "rolebindings" }}
      {{- $rules = append $rules (set $rule "resources" .) }}
    {{- end }}
  {{- end }}
  {{- $_ := set $object "rules" $rules }}
{{- end }}

{{- /* A ClusterPipeline is cluster-scoped, so its controller is always bound cluster-wide. */}}
{{- if and $.Values.watchNamespaces (eq .kind "ClusterRoleBinding") (ne $controller "pipeline") }}
{{- range $.Values.watchNamespaces }}
---
{{ mergeOverwrite (deepCopy $object) (dict "kind" "RoleBinding" "metadata" (dict "namespace" .)) | toYaml }}
{{- end }}
{{- else }}
---
{{ toYaml $object }}
{{- end }}

{{- end }}
{{- end }}

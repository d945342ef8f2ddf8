{{- $controllers := include "rollcall.controllers" . | fromJsonArray -}}
{{- if $controllers }}
{{- include "rollcall.documents" (list . "components/controllers/rbac.yaml") }}
{{- end }}
{{- if has "pipeline" $controllers }}
{{- include "rollcall.documents" (list . "components/pipeline/fence.yaml") }}
{{- end }}

{{- range $controller := $controllers }}
{{- range $object := include "rollcall.objects" (list $ (printf "components/%s/rbac.yaml" $controller)) | fromJsonArray }}

{{- /* Without MPI, the group controller creates no ServiceAccount, Role or RoleBinding for a launcher, but can still delete old ones. */}}
{{- if and (eq $controller "group") (eq .kind "ClusterRole") (not $.Values.mpi) }}
  {{- $rules := list }}
  {{- range $rule := .rules }}
    {{- range without $rule.resources "pods/exec" }}
      {{- $isLaunchers := has . (list "serviceaccounts" "roles" "rolebindings") }}
      {{- $verbs := ternary (without $rule.verbs "create" "patch") $rule.verbs $isLaunchers }}
      {{- $rules = append $rules (dict "apiGroups" $rule.apiGroups "resources" (list .) "verbs" $verbs) }}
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

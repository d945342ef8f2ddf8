{{- /* As templates, the CRDs are upgraded with the release. They are kept on uninstall, because deleting one deletes every job of its kind. */}}
{{- range without (include "rollcall.controllers" . | fromJsonArray) "group" }}
{{- range include "rollcall.objects" (list $ (printf "components/%s/crd.yaml" .)) | fromJsonArray }}
{{- $_ := set .metadata "annotations" (dict "helm.sh/resource-policy" "keep" "argocd.argoproj.io/sync-options" "Delete=false,Prune=false") }}
---
{{ toYaml . }}
{{- end }}
{{- end }}

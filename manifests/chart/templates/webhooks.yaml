{{- /*
The webhooks fail closed, so they must not exist before Rollcall answers. The release owns the two configurations, and so removes
them, but it creates them empty. The hook in register.yaml fills them.
*/}}
{{- range list "Mutating" "Validating" }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: {{ . }}WebhookConfiguration
metadata:
  name: 00-rollcall
  annotations:
    {{- /* Argo CD compares no hook. This annotation gives it a difference, and so a sync, when only the webhooks have changed. */}}
    rollcall.dev/webhooks-checksum: {{ include "rollcall.webhooks" $ | sha256sum | quote }}
    {{- if eq $.Values.certificate.source "cert-manager" }}
    cert-manager.io/inject-ca-from: {{ $.Release.Namespace }}/rollcall-ca
    {{- end }}
{{- end }}

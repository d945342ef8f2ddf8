{{- /*
Both sources keep a CA in the Secret rollcall-ca, with the same name and kind of key. So each can take it over from the other,
and the API server goes on trusting the pods meanwhile.
*/}}
{{- $source := .Values.certificate.source }}
{{- $namespace := .Release.Namespace }}
{{- $keptCa := lookup "v1" "Secret" $namespace "rollcall-ca" }}
{{- $kept := lookup "v1" "Secret" $namespace "rollcall-tls" }}
{{- if and $kept (not $keptCa) (ne $source "secret") }}
  {{- fail "the Secret rollcall-tls exists, but no Secret rollcall-ca with its CA. To go on using it, set certificate.source=secret" }}
{{- end }}

{{- if eq $source "cert-manager" }}
{{- range include "rollcall.objects" (list . "components/cert-manager/certificates.yaml") | fromJsonArray }}
{{- if eq .kind "Certificate" }}
  {{- /* With this label and these annotations, Helm may adopt the Secrets if the source changes. */}}
  {{- $labels := dict "app.kubernetes.io/managed-by" $.Release.Service }}
  {{- $annotations := dict "meta.helm.sh/release-name" $.Release.Name "meta.helm.sh/release-namespace" $namespace }}
  {{- $_ := set .spec "secretTemplate" (dict "labels" $labels "annotations" $annotations) }}
{{- end }}
---
{{ toYaml . }}
{{- end }}
{{- end }}

{{- if eq $source "chart" }}
{{- /* Helm would delete the Certificate too late: cert-manager would first put one back that nobody then renews. */}}
{{- if .Capabilities.APIVersions.Has "cert-manager.io/v1" }}
{{- if lookup "cert-manager.io/v1" "Certificate" $namespace "rollcall" }}
  {{- fail (printf "cert-manager still renews rollcall-tls. Set certificate.source=cert-manager, or first run: kubectl delete certificates.cert-manager.io --namespace %s rollcall rollcall-ca" $namespace) }}
{{- end }}
{{- end }}
{{- $days := 3650 }}
{{- $ca := genCAWithKey "Rollcall CA" $days (genPrivateKey "ecdsa") }}
{{- if $keptCa }}
  {{- $ca = buildCustomCert (index $keptCa.data "tls.crt") (index $keptCa.data "tls.key") }}
{{- end }}
{{- $host := printf "rollcall.%s.svc" $namespace }}
{{- $serving := genSignedCertWithKey "rollcall" nil (list $host) $days $ca (genPrivateKey "ecdsa") }}
{{- /* Only the chart's own certificate is kept, and it is known by this hash. A certificate from cert-manager would soon expire. */}}
{{- $hashKey := "rollcall.dev/certificate-hash" }}
{{- $keptCertificate := dig "data" "tls.crt" "" $kept | b64dec }}
{{- if eq (dig "metadata" "annotations" $hashKey "" $kept) (print $ca.Cert $keptCertificate | sha256sum) }}
  {{- $serving = buildCustomCert (index $kept.data "tls.crt") (index $kept.data "tls.key") }}
{{- end }}
{{- range $name, $pair := dict "rollcall-ca" $ca "rollcall-tls" $serving }}
---
apiVersion: v1
kind: Secret
type: kubernetes.io/tls
metadata:
  name: {{ $name }}
  namespace: {{ quote $namespace }}
  annotations:
    helm.sh/resource-policy: keep
    {{ $hashKey }}: {{ print $ca.Cert $pair.Cert | sha256sum | quote }}
data:
  ca.crt: {{ b64enc $ca.Cert }}
  tls.crt: {{ b64enc $pair.Cert }}
  tls.key: {{ b64enc $pair.Key }}
{{- end }}
{{- end }}

{{- /* The CRDs are templates, since helm upgrade skips crds/. They outlast the release, with their objects. */}}
{{- if (include "crishim.settings" . | fromJson).makesCRD }}
{{- range list "podending" "endingsummary" "fleet" }}
---
{{ merge ($.Files.Get (printf "files/%s.yaml" .) | fromYaml) (dict "metadata" (dict "annotations" (dict "helm.sh/resource-policy" "keep"))) | toYaml }}
{{- end }}
{{- end }}

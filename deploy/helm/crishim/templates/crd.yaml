{{- /*
The CRD is a template, since helm upgrade skips crds/. A cluster has one: the first release
owns it, and leaves it behind for the others, with the PodEndings.
*/}}
{{- if (include "crishim.settings" . | fromJson).makesCRD }}
{{- $crd := .Files.Get "files/podending.yaml" | fromYaml }}
{{- $found := lookup $crd.apiVersion $crd.kind "" $crd.metadata.name }}
{{- $owner := dig "metadata" "annotations" dict $found }}
{{- if or (not $found) (and (eq (get $owner "meta.helm.sh/release-name") .Release.Name) (eq (get $owner "meta.helm.sh/release-namespace") .Release.Namespace)) }}
{{ merge $crd (dict "metadata" (dict "annotations" (dict "helm.sh/resource-policy" "keep"))) | toYaml }}
{{- end }}
{{- end }}

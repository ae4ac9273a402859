{{/*
crishim.settings is, as JSON, what the templates work out from the values. It has the
defaults of the newer values too, which are absent after helm upgrade --reuse-values.
*/}}
{{- define "crishim.settings" -}}
{{- $agent := .Values.agent | default dict -}}
{{- $installs := eq .Values.action "install" -}}
{{- $publishes := dig "enabled" true $agent -}}
{{- $monitored := and $installs (dig "enabled" false (.Values.podMonitor | default dict)) -}}

{{- $address := .Values.metricsAddress | default (ternary ":9464" "" $monitored) -}}
{{- $host := regexReplaceAll ":[0-9]*$" $address "" -}}
{{- $port := regexFind "[0-9]*$" $address | atoi -}}
{{- $agentPort := dig "metricsPort" 9465 $agent | int -}}
{{- $agentServes := and $installs $publishes (ne $address "") (ne $agentPort 0) -}}

{{- $maxFailures := ternary 3 .Values.maxFailures (kindIs "invalid" .Values.maxFailures) | int -}}
{{- /* Names outside the namespace must differ between releases. A namespace has no dot. */ -}}
{{- $release := print .Release.Namespace "." .Release.Name -}}
{{- $global := print "crishim." $release -}}
{{- $label := $release -}}
{{- if gt (len $release) 63 -}}
  {{- $label = print (trunc 52 $release) "_" (sha256sum $release | trunc 10) -}}
{{- end -}}

{{- $tolerations := .Values.tolerations | default list -}}
{{- with .Values.startupTaint }}{{ $tolerations = append $tolerations (dict "key" . "operator" "Exists") }}{{ end -}}

{{- /* The revision changes with what the installer does to a node. The configuration is no part of that. */ -}}
{{- $args := list "node-installer" "--" .Values.action -}}
{{- if $installs }}{{ $args = append $args (print "--metrics-address=" $address) }}{{ end -}}
{{- $revision := print (sha256sum $release | trunc 8) "-" (list .Values.image $args | toJson | sha256sum | trunc 12) -}}
{{- if and $installs .Values.allowRejections }}{{ $args = append $args "--allow-rejections" }}{{ end -}}
{{- if not (or $installs .Values.allowRejections) }}{{ $args = append $args "--spare-pods" }}{{ end -}}

{{- toJson (dict
  "publishes" $publishes
  "runsAgent" (and $installs $publishes)
  "makesCRD" (and $publishes (dig "crd" true $agent))
  "monitored" $monitored
  "metricsAddress" $address
  "metricsLoopback" (regexMatch `^\[?(localhost\.?|(::ffff:)?127\.[0-9.]+|[0:]*:0*1)\]?$` (lower $host))
  "metricsPort" (toString $port)
  "portsClash" (and $agentServes (eq $agentPort $port))
  "agentPort" (ternary (toString $agentPort) "" (and $agentServes (ne $agentPort $port)))
  "agentResources" ($agent.resources | default (dict "requests" (dict "cpu" "10m" "memory" "48Mi") "limits" (dict "memory" "256Mi")))
  "maxFailures" (toString $maxFailures)
  "maxUnavailable" (.Values.maxUnavailable | default (add .Values.atOnce $maxFailures 10))
  "priorityClass" (.Values.priorityClassName | default (ternary $global "" $publishes))
  "globalName" $global
  "release" $release
  "releaseLabel" $label
  "tolerations" $tolerations
  "installerArgs" $args
  "revision" $revision
  "hasPolicies" (semverCompare ">=1.30.0-0" .Capabilities.KubeVersion.Version)
) -}}
{{- end -}}

{{- define "crishim.podLabels" -}}
app.kubernetes.io/name: crishim
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{/* crishim.confined is the security context of a container with no privilege. It takes the group. */}}
{{- define "crishim.confined" -}}
{{- toJson (dict
  "runAsNonRoot" true "runAsUser" 65534 "runAsGroup" . "allowPrivilegeEscalation" false "readOnlyRootFilesystem" true
  "capabilities" (dict "drop" (list "ALL")) "seccompProfile" (dict "type" "RuntimeDefault")
) -}}
{{- end -}}

{{/* crishim.labels is a map as JSON with text for its values, since --set makes "true" a boolean. */}}
{{- define "crishim.labels" -}}
{{- $labels := dict -}}
{{- range $key, $value := . -}}
  {{- if not (kindIs "invalid" $value) -}}
    {{- $_ := set $labels $key (include "crishim.text" (dict "value" $value)) -}}
  {{- end -}}
{{- end -}}
{{- toJson $labels -}}
{{- end -}}

{{/* crishim.text is .value as a file would spell it. */}}
{{- define "crishim.text" -}}
{{- if kindIs "string" .value }}{{ .value }}{{ else }}{{ toJson .value }}{{ end -}}
{{- end -}}

{{/* crishim.configFile is the node's configuration: config, with mode in place of its own. */}}
{{- define "crishim.configFile" -}}
{{- $file := dict "mode" .Values.mode -}}
{{- range $key, $value := .Values.config -}}
  {{- if ne (include "crishim.fold" $key) "mode" }}{{ $_ := set $file $key $value }}{{ end -}}
{{- end -}}
{{- toYaml $file }}
{{ end -}}

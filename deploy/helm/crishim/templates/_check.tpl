{{/* crishim.check stops the rendering if a value is bad, and names each that is. */}}
{{- define "crishim.check" -}}
{{- $problems := include "crishim.problems" . | trim -}}
{{- if $problems -}}
  {{- $problems = regexSplit "\\s*\n\\s*" $problems -1 -}}
  {{- fail (print "bad values:\n  " (join "\n  " $problems)) -}}
  {{- /* helm lint goes on after fail, but not after an include of something that does not exist. */ -}}
  {{- include (print "bad values: " (join "; " $problems)) . -}}
{{- end -}}
{{- end -}}

{{/* crishim.problems has a line for each bad value that the schema cannot judge. */}}
{{- define "crishim.problems" -}}
{{- $s := include "crishim.settings" . | fromJson }}

{{- /* A null removes a value and its default, and the schema judges only those that are there. */}}
{{- range $name := concat (list "action" "image" "atOnce") (ternary (list "mode") list (eq (toString .Values.action) "install")) }}
  {{- if kindIs "invalid" (index $.Values $name) }}
    {{ $name }}: it is null; set it, or leave it out to get the default
  {{- end }}
{{- end }}

{{- /* An uninstall uses none of these, and is the way out of trouble. */}}
{{- if eq .Values.action "install" }}
  {{- include "crishim.config.problems" (include "crishim.configFile" .) }}
  {{- include "crishim.modeProblems" . }}
  {{- if and $s.metricsAddress (or (not (regexMatch `^(\[[^][\s"'\\$]*\]|[^][:\s"'\\$]*):[0-9]+$` $s.metricsAddress)) (gt (atoi $s.metricsPort) 65535)) }}
    metricsAddress: {{ quote $s.metricsAddress }} is not HOST:PORT, such as 127.0.0.1:9464 or :9464
  {{- else if and $s.monitored (or $s.metricsLoopback (eq $s.metricsPort "0")) }}
    metricsAddress: Prometheus cannot reach {{ quote $s.metricsAddress }}; with podMonitor.enabled, leave it empty or write ":9464"
  {{- else if and $s.monitored $s.portsClash }}
    agent.metricsPort: {{ $s.metricsPort }} is the port of metricsAddress too; change one of them
  {{- end }}
{{- end }}

{{- $key := `^([a-z0-9]([-.a-z0-9]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([-_.A-Za-z0-9]{0,61}[A-Za-z0-9])?$` }}
{{- with .Values.startupTaint }}
  {{- if not (regexMatch $key .) }}
    startupTaint: {{ quote . }} is not a taint's key; write the key alone, such as crishim.io/not-installed
  {{- else if regexMatch `^(node\.kubernetes\.io|node\.cloudprovider\.kubernetes\.io|node-role\.kubernetes\.io)/` . }}
    startupTaint: {{ quote . }} is one of Kubernetes' own; use a key such as crishim.io/not-installed
  {{- end }}
{{- end }}
{{- range $path, $labels := dict "nodeSelector" .Values.nodeSelector "controller.nodeSelector" (.Values.controller).nodeSelector "podMonitor.labels" (.Values.podMonitor).labels "prometheusRule.labels" (.Values.prometheusRule).labels }}
  {{- range $name, $value := include "crishim.labels" $labels | fromJson }}
    {{- if not (and (regexMatch $key $name) (regexMatch `^([A-Za-z0-9]([-_.A-Za-z0-9]{0,61}[A-Za-z0-9])?)?$` $value)) }}
    {{ $path }}: {{ quote $name }} with the value {{ quote $value }} is not a label; in --set, write a key's dots as \.
    {{- end }}
  {{- end }}
{{- end }}
{{- end -}}

{{/* The value mode decides, so a config.mode that differs from it would be lost. */}}
{{- define "crishim.modeProblems" -}}
{{- range $key, $value := .Values.config }}
  {{- if and (eq (include "crishim.fold" $key) "mode") (not (kindIs "invalid" $value)) }}
    {{- $at := dict "path" (print "config." $key) "value" $value }}
    {{- $word := include "crishim.word" $at }}
    {{- with include "crishim.config.mode" $at }}
      {{- . }}
    {{- else }}
      {{- if and $.Values.mode (ne $word $.Values.mode) }}
    {{ $at.path }}: it is {{ $word }}, but mode is {{ $.Values.mode }}, and mode is what the nodes get. To {{ $word }}, set mode={{ $word }}. To {{ $.Values.mode }}, remove {{ $at.path }} or set {{ $at.path }}={{ $.Values.mode }}
      {{- end }}
    {{- end }}
  {{- end }}
{{- end }}
{{- end -}}

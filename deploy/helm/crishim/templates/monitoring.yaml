{{- $s := include "crishim.settings" . | fromJson }}
{{- if $s.monitored }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ .Release.Name }}
  namespace: {{ .Release.Namespace }}
  labels: {{ include "crishim.labels" .Values.podMonitor.labels }}
spec:
  selector:
    matchLabels:
      {{- include "crishim.podLabels" . | nindent 6 }}
  podMetricsEndpoints:
    {{- $jobs := dict "proxy" "crishim" }}
    {{- if $s.agentPort }}{{ $_ := set $jobs "agent" "crishim-agent" }}{{ end }}
    {{- range $port, $job := $jobs }}
    - port: {{ $port }}
      interval: {{ $.Values.podMonitor.interval | default "30s" }}
      # Or else the release's namespace would replace that of the pods which ended.
      honorLabels: true
      relabelings:
        {{- if eq $port "proxy" }}
        # A node whose installer still waits may have no proxy, and that is no outage.
        - {action: keep, sourceLabels: [__meta_kubernetes_pod_phase], regex: Running}
        {{- end }}
        - {action: replace, targetLabel: job, replacement: {{ $job }}}
        - {action: replace, targetLabel: node, sourceLabels: [__meta_kubernetes_pod_node_name]}
        - {action: replace, targetLabel: instance, sourceLabels: [__meta_kubernetes_pod_node_name]}
    {{- end }}
{{- end }}
{{- if (.Values.prometheusRule).enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ .Release.Name }}
  namespace: {{ .Release.Namespace }}
  labels: {{ include "crishim.labels" .Values.prometheusRule.labels }}
spec:
  {{- .Files.Get "files/alerts.yaml" | fromYaml | toYaml | nindent 2 }}
{{- end }}

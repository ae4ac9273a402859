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
        # A node that waits for its first install has no proxy, and that is no outage. The controller annotates the pods of the others.
        - {action: keep, sourceLabels: [__meta_kubernetes_pod_annotationpresent_rollout_crishim_io_installed], regex: "true"}
        # The proxy listens on the node's address, of IPv4 or of IPv6.
        - {action: replace, targetLabel: __address__, sourceLabels: [__meta_kubernetes_pod_host_ip], regex: "([^:]+)", replacement: "${1}:{{ $s.metricsPort }}"}
        - {action: replace, targetLabel: __address__, sourceLabels: [__meta_kubernetes_pod_host_ip], regex: "(.*:.*)", replacement: "[${1}]:{{ $s.metricsPort }}"}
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

{{- include "crishim.check" . -}}
# The proxy on each node watches this, with its kubelet's credentials.
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-config
  namespace: {{ .Release.Namespace }}
  labels:
    crishim.io/config: "true"
data:
  config.yaml: {{ include "crishim.configFile" . | quote }}

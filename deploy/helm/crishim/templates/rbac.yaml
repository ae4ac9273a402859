{{- $s := include "crishim.settings" . | fromJson -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ .Release.Name }}
  namespace: {{ .Release.Namespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ .Release.Name }}
  namespace: {{ .Release.Namespace }}
rules:
  # The installers take turns through ConfigMaps.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [create]
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, delete]
    resourceNames:
      {{- range until (int .Values.atOnce) }}
      - {{ $.Release.Name }}-turn-{{ . }}
      {{- end }}
      {{- range until (atoi $s.maxFailures) }}
      - {{ $.Release.Name }}-failed-{{ . }}
      {{- end }}
  - apiGroups: [apps]
    resources: [daemonsets]
    verbs: [get]
    resourceNames: [{{ quote .Release.Name }}]
  {{- if $s.publishes }}
  # The agents share a budget of writes through a Lease.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, update]
    resourceNames: [{{ .Release.Name }}-writes]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ .Release.Name }}
  namespace: {{ .Release.Namespace }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ .Release.Name }}
subjects:
  - kind: ServiceAccount
    name: {{ .Release.Name }}
    namespace: {{ .Release.Namespace }}

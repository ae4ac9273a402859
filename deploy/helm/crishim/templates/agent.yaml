{{- $s := include "crishim.settings" . | fromJson }}
{{- /* These stay during an uninstall, while agents still run on the nodes that wait for it. */}}
{{- if $s.publishes }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $s.globalName }}:agent
rules:
  - apiGroups: [crishim.io]
    resources: [podendings]
    verbs: [get, list, create, update, delete]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $s.globalName }}:agent
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ $s.globalName }}:agent
subjects:
  - kind: ServiceAccount
    name: {{ .Release.Name }}
    namespace: {{ .Release.Namespace }}
---
# Whoever has view, edit or admin in a namespace may read its PodEndings.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $s.globalName }}:view
  labels:
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [crishim.io]
    resources: [podendings]
    verbs: [get, list, watch]
{{- end }}

{{- $s := include "crishim.settings" . | fromJson }}
{{- $name := .Release.Name }}
{{- range list "agent" "controller" }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}-{{ . }}
  namespace: {{ $.Release.Namespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}-{{ . }}
  namespace: {{ $.Release.Namespace }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}-{{ . }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}-{{ . }}, namespace: {{ quote $.Release.Namespace }}}
---
{{- end }}
# The agent's one right is to read where the controller is.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}-agent
  namespace: {{ .Release.Namespace }}
rules:
  - {apiGroups: [""], resources: [configmaps], verbs: [get], resourceNames: [{{ $name }}-controller]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}-controller
  namespace: {{ .Release.Namespace }}
rules:
  - {apiGroups: [""], resources: [configmaps], verbs: [get, update, patch], resourceNames: [{{ $name }}-controller, {{ $name }}-rollout]}
  - {apiGroups: [apps], resources: [daemonsets], verbs: [get], resourceNames: [{{ quote $name }}]}
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
  # The readiness gate.
  - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
  # The election of a leader.
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, update], resourceNames: [{{ $name }}-controller]}
  - {apiGroups: [""], resources: [events], verbs: [create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $s.globalName }}:controller
rules:
  # An admission policy narrows the patch.
  - {apiGroups: [""], resources: [nodes], verbs: [list, watch, patch]}
  {{- if $s.publishes }}
  - {apiGroups: [crishim.io], resources: [podendings, endingsummaries], verbs: [get, list, create, update, delete]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
  - {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
  # The owners of a pod, and why they deleted it.
  - {apiGroups: [apps], resources: [replicasets, deployments, statefulsets, daemonsets], verbs: [get]}
  - {apiGroups: [batch], resources: [jobs, cronjobs], verbs: [get]}
  # The release's Fleet, which this role owns, so that the two go together.
  - {apiGroups: [crishim.io], resources: [fleets], verbs: [create]}
  - {apiGroups: [crishim.io], resources: [fleets], verbs: [get, update], resourceNames: [{{ quote $s.release }}]}
  - {apiGroups: [rbac.authorization.k8s.io], resources: [clusterroles], verbs: [get], resourceNames: ["{{ $s.globalName }}:controller"]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $s.globalName }}:controller
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "{{ $s.globalName }}:controller"}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}-controller, namespace: {{ quote .Release.Namespace }}}
{{- if $s.publishes }}
---
# Whoever has view, edit or admin may read crishim's objects there.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $s.globalName }}:view
  labels:
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - {apiGroups: [crishim.io], resources: [podendings, endingsummaries, fleets], verbs: [get, list, watch]}
{{- end }}

{{- $s := include "crishim.settings" . | fromJson }}
{{- if .Values.startupTaint }}
# A kubelet may not change its own taints, so the installer needs a right of its own.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $s.globalName }}:taint
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $s.globalName }}:taint
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ $s.globalName }}:taint
subjects:
  - kind: ServiceAccount
    name: {{ .Release.Name }}
    namespace: {{ .Release.Namespace }}
{{- if semverCompare ">=1.30.0-0" .Capabilities.KubeVersion.Version }}
---
# RBAC cannot narrow that right to one node or one field. This does.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $s.globalName }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes]}
  matchConditions:
    - name: by-crishim
      expression: request.userInfo.username == "system:serviceaccount:{{ .Release.Namespace }}:{{ .Release.Name }}"
  validations:
    # A pod's token names its node, unless the API server has that feature turned off.
    - message: a crishim pod may change only its own Node
      expression: >-
        request.userInfo.?extra[?"authentication.kubernetes.io/node-name"].orValue([object.metadata.name]) == [object.metadata.name]
    - message: a crishim pod may only remove the taint {{ .Values.startupTaint }}
      expression: >-
        object.spec.?taints.orValue([]) == oldObject.spec.?taints.orValue([]).filter(t, t.key != {{ quote .Values.startupTaint }})
    - message: a crishim pod may change nothing of a Node but its taints
      expression: >-
        {{- range list "labels" "annotations" "finalizers" "ownerReferences" }}
        object.metadata.?{{ . }} == oldObject.metadata.?{{ . }} &&
        {{- end }}
        {{- range list "podCIDR" "podCIDRs" "providerID" "externalID" "configSource" }}
        object.spec.?{{ . }} == oldObject.spec.?{{ . }} &&
        {{- end }}
        object.spec.?unschedulable == oldObject.spec.?unschedulable
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $s.globalName }}
spec:
  policyName: {{ $s.globalName }}
  validationActions: [Deny]
{{- end }}
{{- end }}

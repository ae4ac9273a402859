{{- /* These narrow two rights further than RBAC can. Kubernetes has such policies from 1.30 on. */}}
{{- $s := include "crishim.settings" . | fromJson }}
{{- if $s.hasPolicies }}
{{- $taint := .Values.startupTaint | default "" | quote }}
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
    - name: by-the-controller
      expression: request.userInfo.username == "system:serviceaccount:{{ .Release.Namespace }}:{{ .Release.Name }}-controller"
  validations:
    {{- range $field, $key := dict "labels" "crishim.io/installing" "annotations" "crishim.io/installed" }}
    - message: of a Node's {{ $field }}, crishim's controller may change only {{ $key }}
      expression: >-
        [object, oldObject].all(node, !has(node.metadata.{{ $field }}) || node.metadata.{{ $field }}.all(key,
        key == {{ quote $key }} || object.metadata.?{{ $field }}[?key] == oldObject.metadata.?{{ $field }}[?key]))
    {{- end }}
    - message: of a Node's taints, crishim's controller may only remove the startup taint
      expression: >-
        object.spec.?taints == oldObject.spec.?taints ||
        object.spec.?taints.orValue([]) == oldObject.spec.?taints.orValue([]).filter(t, t.key != {{ $taint }})
    - message: crishim's controller may change nothing else of a Node
      expression: >-
        {{- range list "finalizers" "ownerReferences" }}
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
{{- if $s.publishes }}
---
# For kubectl crishim logs. Without the policy below, its exec would open the installer's pod too.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ .Release.Name }}-logs
  namespace: {{ .Release.Namespace }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  - {apiGroups: [""], resources: [pods/exec], verbs: [get, create]}
  # There is no such resource. The policy knows the role's holders by this right.
  - {apiGroups: [crishim.io], resources: [calllogs], verbs: [get]}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $s.globalName }}.logs
spec:
  failurePolicy: Fail
  matchConstraints:
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: {{ quote .Release.Namespace }}}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CONNECT], resources: [pods/exec]}
  validations:
    # Whoever may create pods here is root on the nodes anyway.
    - message: the role {{ .Release.Name }}-logs may run only crishim logs, endings and status, in an agent
      expression: >-
        (object.?container.orValue("") == "agent" && size(object.command) > 1 &&
        object.command[0] == "/crishim" && object.command[1] in ["logs", "endings", "status"]) ||
        !authorizer.group("crishim.io").resource("calllogs").namespace(request.namespace).check("get").allowed() ||
        authorizer.group("").resource("pods").namespace(request.namespace).check("create").allowed()
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $s.globalName }}.logs
spec:
  policyName: {{ $s.globalName }}.logs
  validationActions: [Deny]
{{- end }}
{{- end }}

{{- $s := include "crishim.settings" . | fromJson }}
{{- $controller := .Values.controller | default dict }}
{{- /* Not the nodes' tolerations: with those it would stay on a node that is down, and return to one that is drained. */}}
{{- $tolerations := $controller.tolerations | default list }}
{{- with .Values.startupTaint }}{{ $tolerations = append $tolerations (dict "key" . "operator" "Exists") }}{{ end }}
{{- range list "not-ready" "unreachable" }}
  {{- $tolerations = append $tolerations (dict "key" (print "node.kubernetes.io/" .) "operator" "Exists" "effect" "NoExecute" "tolerationSeconds" 30) }}
{{- end }}
{{- /* The controller fills these in, and so needs no right to create one: its address and certificate, and the rollout's state. */}}
{{- range list "controller" "rollout" }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $.Release.Name }}-{{ . }}
  namespace: {{ $.Release.Namespace }}
---
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}-controller
  namespace: {{ .Release.Namespace }}
spec:
  replicas: {{ $controller.replicas | default 1 }}
  selector:
    matchLabels: &controller
      app.kubernetes.io/name: crishim-controller
      app.kubernetes.io/instance: {{ .Release.Name | quote }}
  template:
    metadata:
      labels: *controller
    spec:
      serviceAccountName: {{ .Release.Name }}-controller
      {{- with $s.priorityClass }}
      priorityClassName: {{ quote . }}
      {{- end }}
      nodeSelector: {{ merge (include "crishim.labels" $controller.nodeSelector | fromJson) (dict "kubernetes.io/os" "linux") | toJson }}
      tolerations: {{ toJson $tolerations }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      containers:
        - name: controller
          image: {{ .Values.image | quote }}
          command: [/crishim-controller]
          args:
            - --namespace={{ .Release.Namespace }}
            - --release={{ .Release.Name }}
            - --revision={{ $s.revision }}
            - --uninstall={{ eq .Values.action "uninstall" }}
            - --startup-taint={{ .Values.startupTaint | default "" }}
            - --at-once={{ .Values.atOnce }}
            - --max-failures={{ $s.maxFailures }}
            {{- if $s.publishes }}
            - --ip=$(POD_IP)
            {{- end }}
          env:
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
          ports:
            - {name: agents, containerPort: 8443}
          resources: {{ $controller.resources | default (dict "requests" (dict "cpu" "50m" "memory" "128Mi") "limits" (dict "memory" "512Mi")) | toJson }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext: {{ include "crishim.confined" 65534 }}

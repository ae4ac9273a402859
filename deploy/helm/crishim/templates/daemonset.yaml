{{- include "crishim.check" . }}
{{- $s := include "crishim.settings" . | fromJson }}
{{- $selector := include "crishim.labels" .Values.nodeSelector | fromJson }}
{{- $tolerations := .Values.tolerations | default list }}
{{- with .Values.startupTaint }}{{ $tolerations = append $tolerations (dict "key" . "operator" "Exists") }}{{ end -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ .Release.Name }}
  namespace: {{ .Release.Namespace }}
spec:
  selector:
    matchLabels:
      {{- include "crishim.podLabels" . | nindent 6 }}
  updateStrategy:
    rollingUpdate:
      # The turns pace the changes to nodes. This bounds how many agents are away meanwhile.
      maxUnavailable: {{ toJson $s.maxUnavailable }}
  template:
    metadata:
      labels:
        {{- include "crishim.podLabels" . | nindent 8 }}
    spec:
      serviceAccountName: {{ .Release.Name }}
      {{- with $s.priorityClass }}
      priorityClassName: {{ quote . }}
      {{- end }}
      # No hostPID: it would be the agent's too, which could then read the files of any pod that has its user.
      # The installer asks for the node's pods as the kubelet would: by its name, from its network.
      hostNetwork: true
      # Time for an interrupted install to roll back.
      terminationGracePeriodSeconds: 180
      {{- if and (eq .Values.action "uninstall") $selector }}
      # The selected nodes, and those that have crishim from this release and are no longer selected.
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  {{- range $key, $value := $selector }}
                  - {key: {{ quote $key }}, operator: In, values: [{{ quote $value }}]}
                  {{- end }}
              - matchExpressions:
                  - {key: crishim.io/release, operator: In, values: [{{ quote $s.releaseLabel }}]}
      {{- else }}
      nodeSelector: {{ toJson $selector }}
      {{- end }}
      tolerations: {{ toJson $tolerations }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      initContainers:
        - name: {{ .Values.action }}
          image: {{ .Values.image | quote }}
          args:
            - node-installer
            - --rollout={{ .Release.Name }}
            - --at-once={{ .Values.atOnce }}
            - --
            - {{ .Values.action }}
            {{- if eq .Values.action "install" }}
            - --config=/proc/self/fd/0
            - {{ print "--metrics-address=" $s.metricsAddress | quote }}
            {{- if .Values.allowRejections }}
            - --allow-rejections
            {{- end }}
            {{- end }}
          env:
            - name: CRISHIM_CONFIG
              value: {{ include "crishim.configFile" . | quote }}
            - name: CRISHIM_RELEASE
              value: {{ quote $s.releaseLabel }}
            - name: CRISHIM_MAX_FAILURES
              value: {{ quote $s.maxFailures }}
            - name: CRISHIM_STARTUP_TAINT
              value: {{ .Values.startupTaint | default "" | quote }}
            - name: CRISHIM_ATTEMPT_FILE
              value: /attempt/output
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - name: POD_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: POD_UID
              valueFrom: {fieldRef: {fieldPath: metadata.uid}}
          securityContext:
            privileged: true
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - name: host
              mountPath: /host
              mountPropagation: HostToContainer
            - name: attempt
              mountPath: /attempt
      containers:
        # It starts once the installer is done, so a Ready pod means a finished node.
        - name: {{ ternary "agent" "done" $s.runsAgent }}
          image: {{ .Values.image | quote }}
          args: [node-installer]
          {{- if $s.runsAgent }}
          env:
            # With this, it becomes `crishim agent`.
            - name: CRISHIM_AGENT_ARGS
              {{- $agentArgs := print "--daemon-set=" .Release.Name }}
              {{- with $s.agentPort }}{{ $agentArgs = print $agentArgs " --metrics-address=" $s.metricsHost ":" . }}{{ end }}
              value: {{ quote $agentArgs }}
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - name: POD_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
          resources: {{ toJson $s.agentResources }}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - name: state
              mountPath: /var/lib/crishim
              readOnly: true
            - name: agent-state
              mountPath: /var/lib/crishim/agent
          {{- else }}
          resources:
            requests: {cpu: 1m, memory: 16Mi}
          {{- end }}
          {{- if $s.monitored }}
          # The proxy is no pod. It shares the node's address with this one, through which Prometheus finds it.
          ports:
            - {name: proxy, containerPort: {{ $s.metricsPort }}}
            {{- with $s.agentPort }}
            - {name: agent, containerPort: {{ . }}}
            {{- end }}
          {{- end }}
          securityContext:
            runAsNonRoot: true
            runAsUser: 65534
            # The group that may read the call log.
            runAsGroup: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
      volumes:
        - name: host
          hostPath: {path: /}
        # It keeps a failed installer's output while the container is started again.
        - name: attempt
          emptyDir: {}
        {{- if $s.runsAgent }}
        # These have no type, since the installer makes them after the kubelet has checked the volumes.
        - name: state
          hostPath: {path: /var/lib/crishim}
        - name: agent-state
          hostPath: {path: /var/lib/crishim/agent}
        {{- end }}

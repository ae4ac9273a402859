{{- $s := include "crishim.settings" . | fromJson }}
{{- $selector := include "crishim.labels" .Values.nodeSelector | fromJson -}}
# The agent. The nodes that have its pod are the ones that the controller installs on.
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
      # The controller paces the changes to nodes. This bounds how many wait for it.
      maxUnavailable: {{ toJson $s.maxUnavailable }}
  template:
    metadata:
      labels:
        {{- include "crishim.podLabels" . | nindent 8 }}
      annotations:
        rollout.crishim.io/revision: {{ quote $s.revision }}
    spec:
      serviceAccountName: {{ .Release.Name }}-agent
      automountServiceAccountToken: {{ $s.runsAgent }}
      {{- with $s.priorityClass }}
      priorityClassName: {{ quote . }}
      {{- end }}
      # The controller sets it, so a Ready pod means a finished node.
      readinessGates:
        - conditionType: crishim.io/installed
      terminationGracePeriodSeconds: 40
      # SELinux would give each pod categories of its own, and the next agent could not read the last one's files.
      securityContext: {seLinuxOptions: {level: "s0:c417,c946"}}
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
      tolerations: {{ toJson $s.tolerations }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      containers:
        - name: {{ ternary "agent" "done" $s.runsAgent }}
          image: {{ .Values.image | quote }}
          {{- if $s.runsAgent }}
          args:
            - agent
            - --daemon-set={{ .Release.Name }}
            {{- with $s.agentPort }}
            - {{ print "--metrics-address=" (ternary "127.0.0.1" "" $s.metricsLoopback) ":" . | quote }}
            {{- end }}
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - name: POD_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
          resources: {{ toJson $s.agentResources }}
          terminationMessagePolicy: FallbackToLogsOnError
          {{- else }}
          args: [node-installer]
          resources:
            requests: {cpu: 1m, memory: 16Mi}
          {{- end }}
          {{- if $s.monitored }}
          # The proxy is no pod. The PodMonitor turns this port of the pod into the same port of its node.
          ports:
            - {name: proxy, containerPort: {{ $s.metricsPort }}}
            {{- with $s.agentPort }}
            - {name: agent, containerPort: {{ . }}}
            {{- end }}
          {{- end }}
          # Its group is the one that may read the call log.
          securityContext: {{ include "crishim.confined" 0 }}
          volumeMounts:
            - {name: config, mountPath: /etc/crishim, readOnly: true}
            {{- if $s.runsAgent }}
            - {name: state, mountPath: /var/lib/crishim, readOnly: true}
            - {name: agent-state, mountPath: /var/lib/crishim/agent}
            - {name: token, mountPath: /var/run/secrets/crishim.io, readOnly: true}
            {{- end }}
      volumes:
        # Nothing in the pod reads it. But a kubelet, and so the proxy, may read only a ConfigMap that one of its pods has.
        - name: config
          configMap: {name: {{ .Release.Name }}-config, optional: true}
        {{- if $s.runsAgent }}
        # The agent may start before the install, which then gives these their modes.
        - name: state
          hostPath: {path: /var/lib/crishim, type: DirectoryOrCreate}
        - name: agent-state
          hostPath: {path: /var/lib/crishim/agent, type: DirectoryOrCreate}
        - name: token
          projected:
            sources:
              - serviceAccountToken: {path: token, audience: crishim-controller, expirationSeconds: 3600}
        {{- end }}

apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ .Release.Name }}
  namespace: {{ .Release.Namespace }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: crishim
      app.kubernetes.io/instance: {{ .Release.Name | quote }}
  updateStrategy:
    rollingUpdate:
      maxUnavailable: {{ .Values.atOnce }}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: crishim
        app.kubernetes.io/instance: {{ .Release.Name | quote }}
    spec:
      serviceAccountName: {{ .Release.Name }}
      hostPID: true
      # Time for an interrupted install to roll back.
      terminationGracePeriodSeconds: 180
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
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
            - {{ print "--metrics-address=" .Values.metricsAddress | quote }}
            {{- end }}
          env:
            - name: CRISHIM_CONFIG
              value: {{ merge (dict "mode" .Values.mode) .Values.config | toYaml | printf "%s\n" | quote }}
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
      containers:
        # It only idles, so that a Ready pod means a finished node.
        - name: done
          image: {{ .Values.image | quote }}
          args: [node-installer]
          resources:
            requests: {cpu: 1m, memory: 16Mi}
          securityContext:
            runAsUser: 65534
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
      volumes:
        - name: host
          hostPath: {path: /}

{{- $s := include "crishim.settings" . | fromJson -}}
# It has no rights, and its pods get no token.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ .Release.Name }}-installer
  namespace: {{ .Release.Namespace }}
automountServiceAccountToken: false
---
# It has a pod only on a node that changes, or has failed to: the controller labels those.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ .Release.Name }}-installer
  namespace: {{ .Release.Namespace }}
spec:
  selector:
    matchLabels: &installer
      app.kubernetes.io/name: crishim-installer
      app.kubernetes.io/instance: {{ .Release.Name | quote }}
  template:
    metadata:
      labels: *installer
      annotations:
        rollout.crishim.io/revision: {{ quote $s.revision }}
    spec:
      serviceAccountName: {{ .Release.Name }}-installer
      automountServiceAccountToken: false
      {{- with $s.priorityClass }}
      priorityClassName: {{ quote . }}
      {{- end }}
      # It asks for the node's pods as the kubelet would: by its name, from its network.
      hostNetwork: true
      # Time for an interrupted install to roll back.
      terminationGracePeriodSeconds: 180
      nodeSelector:
        crishim.io/installing: {{ quote $s.revision }}
      tolerations: {{ toJson $s.tolerations }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      initContainers:
        - name: {{ .Values.action }}
          image: {{ .Values.image | quote }}
          args: {{ toJson $s.installerArgs }}
          env:
            - {name: CRISHIM_RELEASE, value: {{ quote $s.release }}}
          securityContext:
            privileged: true
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: host, mountPath: /host, mountPropagation: HostToContainer}
            - {name: attempt, mountPath: /attempt}
      containers:
        # A DaemonSet's pod cannot finish. This idles until the controller takes the label off.
        - name: done
          image: {{ .Values.image | quote }}
          args: [node-installer]
          securityContext: {{ include "crishim.confined" 65534 }}
      volumes:
        - name: host
          hostPath: {path: /}
        # It keeps a failed installer's output while the container is started again.
        - name: attempt
          emptyDir: {}

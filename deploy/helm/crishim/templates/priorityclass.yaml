{{- $s := include "crishim.settings" . | fromJson }}
{{- if and $s.publishes (not .Values.priorityClassName) }}
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: {{ $s.globalName }}
description: crishim's pods are scheduled first and evicted last, and never take the place of another pod.
# The highest that is not a system class. For those, the kubelet itself evicts pods to make room.
value: 1000000000
preemptionPolicy: Never
{{- end }}

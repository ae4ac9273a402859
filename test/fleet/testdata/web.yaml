# An app that drains for 3 s, behind a sidecar that exits at once. Each notes its exit on its node.
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 2
  strategy: {rollingUpdate: {maxSurge: 100%}}
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      nodeSelector: {pool: steady}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: DoNotSchedule
          labelSelector: {matchLabels: {app: web}}
          matchLabelKeys: [pod-template-hash]
      containers:
        - name: app
          image: localhost/busybox:test
          command: [sh, -c, 'trap "sleep 3; echo app >>/exits/$HOSTNAME; exit 0" TERM; sleep 3600 & wait']
          volumeMounts: [{name: exits, mountPath: /exits}]
        - name: istio-proxy
          image: localhost/busybox:test
          command: [sh, -c, 'trap "echo istio-proxy >>/exits/$HOSTNAME; exit 0" TERM; sleep 3600 & wait']
          volumeMounts: [{name: exits, mountPath: /exits}]
      volumes: [{name: exits, hostPath: {path: /run/exits, type: DirectoryOrCreate}}]

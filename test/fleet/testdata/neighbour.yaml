apiVersion: v1
kind: Secret
metadata: {name: dummy}
stringData: {file: dummy-in-a-file, variable: dummy-in-the-environment}
---
# It has the user and the group of the chart's agent.
apiVersion: v1
kind: Pod
metadata: {name: neighbour}
spec:
  nodeName: node-1
  securityContext: {runAsUser: 65534, runAsGroup: 0}
  containers:
    - name: app
      image: localhost/busybox:test
      command: [sh, -c, 'trap "exit 0" TERM; while :; do sleep 3600 & wait; done']
      env:
        - {name: SECRET, valueFrom: {secretKeyRef: {name: dummy, key: variable}}}
      volumeMounts:
        - {name: secret, mountPath: /secret}
  volumes:
    - {name: secret, secret: {secretName: dummy}}

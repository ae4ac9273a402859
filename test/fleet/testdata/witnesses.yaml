# It is killed before its node's agent is deleted.
apiVersion: v1
kind: Pod
metadata: {name: before}
spec:
  nodeName: node-1
  terminationGracePeriodSeconds: 1
  containers:
    - name: app
      image: localhost/busybox:test
      command: [sh, -c, 'trap : TERM; while :; do sleep 3600 & wait; done']
---
# It is killed while its node has no agent.
apiVersion: v1
kind: Pod
metadata: {name: during}
spec:
  nodeName: node-1
  terminationGracePeriodSeconds: 1
  containers:
    - name: app
      image: localhost/busybox:test
      command: [sh, -c, 'trap : TERM; while :; do sleep 3600 & wait; done']
---
# It is killed once the next agent runs.
apiVersion: v1
kind: Pod
metadata: {name: after}
spec:
  nodeName: node-1
  terminationGracePeriodSeconds: 1
  containers:
    - name: app
      image: localhost/busybox:test
      command: [sh, -c, 'trap : TERM; while :; do sleep 3600 & wait; done']

# It waits for the node that joins late, and is killed when that node is drained.
apiVersion: apps/v1
kind: Deployment
metadata: {name: checkout}
spec:
  selector: {matchLabels: {app: checkout}}
  template:
    metadata: {labels: {app: checkout}, annotations: {crishim.io/keep-logs: "true"}}
    spec:
      nodeSelector: {pool: spot}
      terminationGracePeriodSeconds: 2
      containers:
        - name: app
          image: localhost/busybox:test
          command: [sh, -c, 'echo "$PASSWORD"; trap : TERM; while :; do sleep 3600 & wait; done']
          env: [{name: PASSWORD, value: hunter2}]

# Each of these ends well, and is for one thing that a team asks.
apiVersion: v1
kind: List
items:
  - apiVersion: apps/v1
    kind: Deployment
    metadata: {name: tidy}
    spec:
      selector: {matchLabels: {app: tidy}}
      template:
        metadata: {labels: {app: tidy}}
        spec: &tidy
          nodeSelector: {pool: steady}
          restartPolicy: Always
          containers:
            - name: app
              image: localhost/busybox:test
              command: [sh, -c, 'trap "exit 0" TERM; sleep 3600 & wait']
  - apiVersion: apps/v1
    kind: Deployment
    metadata: {name: scaled}
    spec:
      selector: {matchLabels: {app: scaled}}
      template: {metadata: {labels: {app: scaled}}, spec: *tidy}
  - apiVersion: apps/v1
    kind: Deployment
    metadata: {name: autoscaled}
    spec:
      replicas: 2
      selector: {matchLabels: {app: autoscaled}}
      template: {metadata: {labels: {app: autoscaled}}, spec: *tidy}
  - apiVersion: apps/v1
    kind: StatefulSet
    metadata: {name: db}
    spec:
      selector: {matchLabels: {app: db}}
      template: {metadata: {labels: {app: db}}, spec: *tidy}
  - apiVersion: policy/v1
    kind: PodDisruptionBudget
    metadata: {name: db}
    spec: {maxUnavailable: 0, selector: {matchLabels: {app: db}}}
  # It is run by hand, so the names of its Jobs do not tell.
  - apiVersion: batch/v1
    kind: CronJob
    metadata: {name: nightly}
    spec:
      schedule: "@daily"
      suspend: true
      jobTemplate:
        spec:
          template:
            spec:
              nodeSelector: {pool: steady}
              restartPolicy: Never
              containers: [{name: app, image: "localhost/busybox:test", command: [sleep, "2"]}]
---
# It is killed, and publishes its log.
apiVersion: apps/v1
kind: Deployment
metadata: {name: stubborn}
spec:
  selector: {matchLabels: {app: stubborn}}
  template:
    metadata: {labels: {app: stubborn}, annotations: {crishim.io/keep-logs: publish}}
    spec:
      nodeSelector: {pool: steady}
      terminationGracePeriodSeconds: 2
      containers:
        - name: app
          image: localhost/busybox:test
          command: [sh, -c, 'trap "echo still-flushing" TERM; while :; do sleep 3600 & wait; done']

# It ends well.
apiVersion: v1
kind: Pod
metadata: {name: tidy}
spec:
  nodeName: node-1
  containers:
    - name: app
      image: localhost/busybox:test
      command: [sh, -c, 'trap "exit 0" TERM; sleep 3600 & wait']
---
# It hears SIGTERM, and runs on.
apiVersion: v1
kind: Pod
metadata: {name: stubborn}
spec:
  nodeName: node-1
  terminationGracePeriodSeconds: 2
  containers:
    - name: app
      image: localhost/busybox:test
      command: [sh, -c, 'trap : TERM; while :; do sleep 3600 & wait; done']
---
# Its PID 1 has no handler for SIGTERM.
apiVersion: v1
kind: Pod
metadata: {name: deaf}
spec:
  nodeName: node-2
  terminationGracePeriodSeconds: 3
  containers:
    - name: app
      image: localhost/busybox:test
      command: [sh, -c, 'while :; do sleep 3600; done']
---
# Once /tmp/grow is there, a child outgrows the limit.
apiVersion: v1
kind: Pod
metadata: {name: hungry}
spec:
  nodeName: node-2
  containers:
    - name: app
      image: localhost/busybox:test
      command: [sh, -c, 'trap "exit 0" TERM; until [ -e /tmp/grow ]; do sleep 0.5; done; tail /dev/zero; echo survived; sleep 3600 & wait']
      resources: {limits: {memory: 32Mi}}
---
# It closes its port on SIGTERM, and exits 5 s later.
apiVersion: v1
kind: Pod
metadata: {name: busy}
spec:
  nodeName: node-1
  containers:
    - name: app
      image: localhost/busybox:test
      command: [sh, -c, 'httpd -f -p 8080 & trap "kill $!; sleep 5; exit 0" TERM; sleep 3600 & wait']
---
# Each container fits into the grace, but not one after the other. So the second runs past it.
apiVersion: v1
kind: Pod
metadata: {name: held, annotations: {crishim.io/stop-order: ship}}
spec:
  nodeName: node-2
  terminationGracePeriodSeconds: 8
  containers:
    - name: app
      image: localhost/busybox:test
      command: [sh, -c, 'trap "sleep 4; exit 0" TERM; sleep 3600 & wait']
    - name: ship
      image: localhost/busybox:test
      command: [sh, -c, 'trap "sleep 6; exit 0" TERM; sleep 3600 & wait']
---
# Once /tmp/crash is there, it crashes. Its next run starts without that file.
apiVersion: v1
kind: Pod
metadata: {name: shaky}
spec:
  nodeName: node-1
  containers:
    - name: app
      image: localhost/busybox:test
      command: [sh, -c, 'trap "exit 0" TERM; until [ -e /tmp/crash ]; do sleep 0.5; done; sleep 1; exit 3']
---
# It earns a warning.
apiVersion: v1
kind: Pod
metadata: {name: typo, annotations: {crishim.io/drian: "true"}}
spec:
  nodeName: node-2
  containers:
    - name: app
      image: localhost/busybox:test
      command: [sh, -c, 'trap "exit 0" TERM; sleep 3600 & wait']

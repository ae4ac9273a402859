# After a failed stop the kubelet leaves a native sidecar to crishim, which then crashes.
grace: 30
watch: true
containers:
  - {name: app, drain: 7.7s}
  - {name: native-2, drain: -1s}
events:
  - {at: 1s, what: delete}
  - {at: 3s, what: lose-replies}
  - {at: 12s, what: crash, for: 800ms}

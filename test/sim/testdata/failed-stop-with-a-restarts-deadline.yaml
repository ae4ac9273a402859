# A stop of the app that failed long ago has, by chance, the deadline of its sidecar's restart.
grace: 3
containers:
  - {name: app, hook: revoke, hookTakes: 1s}
  - {name: worker, drain: 10s, hook: sleep, hookTakes: 7s, replyLag: 2s}
  - {name: istio-proxy}
events:
  - {at: 1s, what: runtime-away, for: 1.4s}
  - {at: 1.1s, what: set-image}
  - {at: 1.7s, what: stop, container: app, seconds: 9, for: 100ms}
  - {at: 15s, what: delete}

# A sidecar goes on waiting for an app whose stop has failed.
grace: 30
containers:
  - {name: app, drain: 8.5s}
  - {name: fluentd, drain: -1s, hook: sleep, hookTakes: 2s}
events:
  - {at: 1.9s, what: crash, for: 3s}
  - {at: 1.9s, what: delete}
  - {at: 7.7s, what: lose-replies}

grace: 30
watch: true
containers:
    - {name: app, hook: sleep, hookTakes: 1h, replyLag: 400ms}
    - {name: worker, drain: 200ms, replyLag: 100ms}
    - {name: fluentd, drain: 4.4s, replyLag: 2s}
    - {name: istio-proxy, drain: -1s, deafUntil: 8s, hook: quit, hookTakes: 2.5s, replyLag: 100ms}
events:
    - {at: 2s, what: set-image}
    - {at: 6.5s, what: delete}

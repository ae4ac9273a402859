grace: 30
watch: true
kernel: true
clients: true
proxyDrain: 100ms
containers:
    - {name: app}
    - {name: fluentd}
    - {name: istio-proxy}
events:
    - {at: 1s, what: set-image}
    - {at: 1s, what: delete}

grace: 60
containers:
    - {name: app}
    - {name: worker, drain: -1s}
    - {name: debugger-x7k2p}
    - {name: fluentd, hook: revoke, hookTakes: 1s}
    - {name: istio-proxy}
    - {name: native-1}
events:
    - {at: 1s, what: exit, container: istio-proxy}
    - {at: 1.1s, what: delete}
    - {at: 1.1s, what: delete}
    - {at: 4.8s, what: stop, container: istio-proxy, seconds: -1, for: 900ms}
    - {at: 13.5s, what: delete}

grace: 60
ceiling: 40s
watch: true
containers:
    - {name: app, drain: 20s}
    - {name: native-1}
events:
    - {at: 1s, what: delete}
    - {at: 6s, what: restart-kubelet, for: 2s}

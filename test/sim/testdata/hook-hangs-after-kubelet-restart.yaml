# The deadline is kept although nothing happens after the second run of the hook has begun.
grace: 30
watch: true
containers:
  - {name: app, hook: revoke, hookTakes: 1h}
events:
  - {at: 1.1s, what: delete}
  - {at: 17.8s, what: restart-kubelet, for: 700ms}

# The kubelet's exec fails while the new process knows the pod only from its saved state.
grace: 30
watch: true
kubeletLag: 1.5s
containers:
  - {name: app}
  - {name: worker, hook: quit, hookTakes: 1s}
events:
  - {at: 1s, what: delete}
  - {at: 1.5s, what: crash, for: 2.1s}
  - {at: 1.6s, what: runtime-away, for: 3.1s}

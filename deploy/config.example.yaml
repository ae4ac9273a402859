# Every key but mode is optional. After a change: crishim check FILE, systemctl reload crishim

# enforce, or observe to change nothing and record what would have been done.
mode: enforce

# Single rules: enforce, observe or off.
rules:
  admission: observe

grace:
  # A ceiling on every pod's grace. By default there is none.
  max: 10m
  namespaces:
    databases: none
    ci: 30s

# Containers that stop after the app without being named, stage by stage.
sidecars:
  - cloud-sql-proxy + cloudsql-proxy
  - vault-agent
  - otc-container + fluent-bit + fluentd
  - istio-proxy + linkerd-proxy + kuma-sidecar

# A held container gets SIGTERM at least this long before its deadline.
reserves:
  fluentd: 20s

# These three are off unless a pod's annotation, a namespace's entry or this asks.
drain:
  # On a delete, hold SIGTERM while requests arrive or are under way.
  enabled: false
  # The longest and the shortest hold. By default, half the grace and 5s.
  max: 20s
  floor: 5s
# Get the stop signal to the process that PID 1 keeps it from.
deliverSigterm: false
# Keep the last log lines of a container that ends badly.
keepLogs: false
# Whether a pod may have them put into its PodEnding, with crishim.io/keep-logs: "publish".
allowPublishing: true

# Other values of mode, rules, reserves and those three, by name or pattern.
# A name beats a pattern, and a longer pattern a shorter one.
namespaces:
  kube-*:
    mode: observe
  "*-staging":
    keepLogs: true

journal:
  # Read only at start.
  maxSize: 50MiB

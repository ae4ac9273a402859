# Every key is optional. After a change: systemctl reload crishim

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

journal:
  # Read only at start.
  maxSize: 50MiB

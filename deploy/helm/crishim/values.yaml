# The image that `make package` writes, where you have pushed it.
image: localhost/crishim:0.1.0
imagePullSecrets: []

# install or uninstall. Deleting the release, or a pod of it, changes no node.
action: install

# observe changes nothing and records what would have been done; enforce acts.
mode: observe
# The rest of crishim's configuration file.
config: {}
# HOST:PORT on the node for /metrics, /healthz and /readyz.
metricsAddress: ""
# A first install restarts the kubelet, which kills the pods that no longer fit the
# node. Unless this is true, the install fails there instead, and names them.
allowRejections: false

# Only nodes with these labels are touched.
nodeSelector:
  crishim.io/install: "true"
tolerations:
  - operator: Exists
# How many nodes change at once. A node that fails keeps its turn.
atOnce: 2

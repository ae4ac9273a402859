# The image that `make package` writes, where you have pushed it.
image: localhost/crishim:0.1.0
imagePullSecrets: []

# install or uninstall. Deleting the release removes crishim from no node, and leaves them observing.
action: install

# observe changes nothing and records what would have been done; enforce acts.
mode: observe
# The rest of crishim's configuration file, such as namespaces: {shop: {mode: enforce}}.
# A change of either reaches all nodes within seconds, and restarts nothing.
config: {}
# HOST:PORT on the node for /metrics, /healthz and /readyz. With podMonitor, "" means ":9464".
metricsAddress: ""
# A first install and an uninstall restart the kubelet, which kills the pods that no
# longer fit the node. Unless this is true, such a node is left as it is.
# Where the pods cannot be checked, an install stops and an uninstall goes on.
allowRejections: false

# crishim is installed on the nodes with these labels.
nodeSelector:
  crishim.io/install: "true"
tolerations:
  - operator: Exists
# The key of a taint that new nodes register with. It is removed once crishim is installed.
startupTaint: ""
# With "", the chart's pods get a class of the chart's own, which is high and preempts no pod.
priorityClassName: ""

# How many nodes change at once. A new node does not wait for them.
atOnce: 2
# How many failed nodes the rollout goes past. Each further one takes up a turn.
maxFailures: 3
# How many of the pods an upgrade leaves not Ready, as a number or a percentage. Those of nodes
# that are down, new or failed count too. "" means atOnce + maxFailures + 10.
maxUnavailable: ""

# The agent publishes endings as Events, PodEnding objects, log lines and metrics.
agent:
  # Without it, the chart only installs, and its controller has no right but to Nodes and its own namespace.
  enabled: true
  # Whether to make the CRDs. In a cluster with several releases, one does.
  crd: true
  # A port of the agent's pod. It is open only if metricsAddress is, and as loopback if that is. 0 is none.
  metricsPort: 9465
  # By default 10m of CPU and 48Mi are requested, and memory is limited to 256Mi.
  resources: {}

# The controller paces the installer, and writes what the agents send it.
controller:
  # One of them leads.
  replicas: 1
  nodeSelector: {}
  # It tolerates startupTaint too.
  tolerations: []
  # By default 50m of CPU and 128Mi are requested, and memory is limited to 512Mi.
  resources: {}

# These two need the Prometheus operator. Give them the labels that your Prometheus selects.
podMonitor:
  enabled: false
  labels: {}
  interval: 30s
prometheusRule:
  enabled: false
  labels: {}

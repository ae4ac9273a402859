package order

// Proxy is what is known of a sidecar that takes the pod's requests.
type Proxy struct {
	// DrainCommand has it send its kept-alive clients away, while it goes on carrying
	// the app's outgoing calls. After that it may exit at once on SIGTERM.
	DrainCommand []string
	// MonitoringPorts serve only probes and metrics.
	MonitoringPorts []uint16
}

// Proxies is by container name.
var Proxies = map[string]Proxy{
	// The command is the preStop hook that Istio gives its native sidecar.
	"istio-proxy":   {[]string{"pilot-agent", "request", "--debug-port=15020", "POST", "drain"}, []uint16{15020, 15021, 15090}},
	"linkerd-proxy": {MonitoringPorts: []uint16{4191}},
}

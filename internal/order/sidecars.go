package order

import (
	"regexp"
	"slices"
	"strings"
	"time"
)

// DefaultSidecars returns the well-known sidecars in their stop order. Each
// stage may need the later ones: a database proxy its secrets, everything the
// log shipper, and the shipper the mesh. Knative's queue-proxy, daprd and
// Argo's wait are left out, because they must drain beside or before the app.
func DefaultSidecars() Stages {
	return Stages{
		{"cloud-sql-proxy", "cloudsql-proxy"},
		{"vault-agent"},
		{"otc-container", "fluent-bit", "fluentd"},
		{"istio-proxy", "linkerd-proxy", "kuma-sidecar"},
	}
}

// knownNeeds is how long sidecars take from SIGTERM to their exit, as they are
// set up by default. Those that take no fixed time are not here.
var knownNeeds = map[string]time.Duration{
	"istio-proxy":      5 * time.Second,
	"kuma-sidecar":     30 * time.Second,
	"consul-dataplane": 30 * time.Second,
	"fluent-bit":       8 * time.Second, // 5 s, and longer with tasks pending
	// These exit at once.
	"vault-agent": 3 * time.Second, "cloud-sql-proxy": 3 * time.Second, "cloudsql-proxy": 3 * time.Second, "alloydb-auth-proxy": 3 * time.Second,
}

// logShippers read what other containers have written to files.
var logShippers = []string{"fluent-bit", "fluentbit", "fluentd", "otc-container", "filebeat", "promtail", "alloy", "vector", "rsyslog"}

// ShipsLogs reports whether a name is a known log shipper's.
func ShipsLogs(name string) bool { return slices.Contains(logShippers, name) }

// Traits is what a pod's labels and annotations show of its containers. It holds nothing secret.
type Traits struct {
	// Titles are what the pod calls itself. A container that one of them names is the workload.
	Titles []string `json:"titles,omitempty"`
	// DaemonSet pods have their workload first, unless that is a mesh's proxy.
	DaemonSet bool `json:"daemonSet,omitempty"`
	// Needs replaces knownNeeds where the pod sets a sidecar's drain time.
	Needs map[string]time.Duration `json:"needsNanoseconds,omitempty"`
}

var istioDrain = regexp.MustCompile(`terminationDrainDuration["']?\s*:\s*["']?([0-9.a-z]+)`)

// ReadTraits takes the workload as KIND/NAME, and the pod's labels and annotations.
func ReadTraits(workload string, label, annotation func(key string) string) Traits {
	const longestTitle = 253
	kind, name, _ := strings.Cut(workload, "/")
	t := Traits{DaemonSet: kind == "daemonset"}
	titles := []string{name, label("app"), label("k8s-app"), label("app.kubernetes.io/name"), annotation("kubectl.kubernetes.io/default-container")}
	if strings.Contains(label("istio"), "gateway") || label("gateway.networking.k8s.io/gateway-name") != "" {
		titles = append(titles, "istio-proxy")
	}
	t.Titles = slices.DeleteFunc(titles, func(title string) bool { return title == "" || len(title) > longestTitle })

	drains := map[string]string{"kuma-sidecar": annotation("kuma.io/sidecar-drain-time")}
	if match := istioDrain.FindStringSubmatch(annotation("proxy.istio.io/config")); match != nil {
		drains["istio-proxy"] = match[1]
	}
	for sidecar, text := range drains {
		if need, err := time.ParseDuration(text); err == nil && need >= 0 {
			if t.Needs == nil {
				t.Needs = map[string]time.Duration{}
			}
			t.Needs[sidecar] = need
		}
	}
	return t
}

// isWorkload reports whether the pod shows a container to be what it is there
// for, whatever its name. regular is the spec's list, where that is known.
func (t Traits) isWorkload(container string, regular []string) bool {
	bare := func(name string) string { return strings.ReplaceAll(strings.ToLower(name), "-", "") }
	if slices.ContainsFunc(t.Titles, func(title string) bool { return strings.Contains(bare(title), bare(container)) }) {
		return true
	}
	injectedFirst := slices.Contains([]string{"istio-proxy", "linkerd-proxy", "kuma-sidecar"}, container)
	return t.DaemonSet && !injectedFirst && slices.Index(regular, container) == 0
}

// debugger is the name that kubectl debug gives an ephemeral container. Nothing in CRI marks one.
var debugger = regexp.MustCompile(`^debugger-[a-z0-9]{5}$`)

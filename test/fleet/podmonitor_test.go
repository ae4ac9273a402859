//go:build e2e && linux

package fleet

import (
	"cmp"
	"fmt"
	"regexp"
)

// podMonitorSpec has the fields that scrapeJobs can translate. It is decoded strictly, so any other fails the test.
type podMonitorSpec struct {
	Selector struct {
		MatchLabels map[string]string `json:"matchLabels"`
	} `json:"selector"`
	Endpoints []struct {
		Port        string `json:"port"`
		Path        string `json:"path"`
		Interval    string `json:"interval"`
		HonorLabels bool   `json:"honorLabels"`
		Relabelings []struct {
			Action       string   `json:"action"`
			SourceLabels []string `json:"sourceLabels"`
			Regex        string   `json:"regex"`
			TargetLabel  string   `json:"targetLabel"`
			Replacement  string   `json:"replacement"`
		} `json:"relabelings"`
	} `json:"podMetricsEndpoints"`
}

// relabeling is one of Prometheus's relabel_configs.
type relabeling struct {
	Action       string   `json:"action,omitempty"`
	SourceLabels []string `json:"source_labels,omitempty"`
	Regex        string   `json:"regex,omitempty"`
	TargetLabel  string   `json:"target_label,omitempty"`
	Replacement  string   `json:"replacement,omitempty"`
}

// scrapeJobs makes Prometheus's scrape_configs from a PodMonitor, as the Prometheus operator does.
func (m podMonitorSpec) scrapeJobs(namespace, name, kubeconfig string) (jobs []map[string]any) {
	const pod = "__meta_kubernetes_pod_"
	for i, endpoint := range m.Endpoints {
		steps := []relabeling{{Action: "drop", SourceLabels: []string{pod + "phase"}, Regex: "(Failed|Succeeded)"}}
		for key, value := range m.Selector.MatchLabels {
			key = regexp.MustCompile(`\W`).ReplaceAllString(key, "_")
			steps = append(steps, relabeling{Action: "keep", SourceLabels: []string{pod + "label_" + key, pod + "labelpresent_" + key}, Regex: "(" + value + ");true"})
		}
		steps = append(steps,
			relabeling{Action: "keep", SourceLabels: []string{pod + "container_port_name"}, Regex: endpoint.Port},
			relabeling{SourceLabels: []string{"__meta_kubernetes_namespace"}, TargetLabel: "namespace"},
			relabeling{SourceLabels: []string{pod + "container_name"}, TargetLabel: "container"},
			relabeling{SourceLabels: []string{pod + "name"}, TargetLabel: "pod"},
			relabeling{TargetLabel: "job", Replacement: namespace + "/" + name},
			relabeling{TargetLabel: "endpoint", Replacement: endpoint.Port},
		)
		for _, step := range endpoint.Relabelings {
			steps = append(steps, relabeling(step))
		}
		jobs = append(jobs, map[string]any{
			"job_name": fmt.Sprintf("podMonitor/%s/%s/%d", namespace, name, i), "honor_labels": endpoint.HonorLabels,
			"scrape_interval": endpoint.Interval, "metrics_path": cmp.Or(endpoint.Path, "/metrics"), "relabel_configs": steps,
			"kubernetes_sd_configs": []any{map[string]any{"role": "pod", "kubeconfig_file": kubeconfig, "namespaces": map[string]any{"names": []string{namespace}}}},
		})
	}
	return jobs
}

//go:build e2e && linux

package fleet

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"slices"
	"time"

	"github.com/prometheus/client_golang/api"
	prometheus "github.com/prometheus/client_golang/api/prometheus/v1"
	"github.com/prometheus/common/model"
	"sigs.k8s.io/yaml"
)

// startPrometheus configures a Prometheus from the release's PodMonitor and PrometheusRule, and waits for its targets.
func (p proof) startPrometheus() {
	spec := func(kind string) []byte {
		return []byte(p.kubectl("get", kind, "crishim", "-n", releaseNamespace, "-o", "jsonpath={.spec}"))
	}
	var monitor podMonitorSpec
	must(p, yaml.UnmarshalStrict(spec("podmonitor"), &monitor))
	config, err := json.Marshal(map[string]any{
		"global": map[string]string{"evaluation_interval": "1s"}, "rule_files": []string{p.plane.File("rules.yaml")},
		"scrape_configs": monitor.scrapeJobs(releaseNamespace, "crishim", p.plane.File("admin.kubeconfig")),
	})
	must(p, errors.Join(err, os.WriteFile(p.plane.File("prometheus.yaml"), config, 0o600), os.WriteFile(p.plane.File("rules.yaml"), spec("prometheusrule"), 0o600)))

	const address = "127.0.0.1:9090"
	_, err = p.plane.Serve("prometheus", "prometheus", "--config.file", p.plane.File("prometheus.yaml"),
		"--storage.tsdb.path", "/var/lib/prometheus", "--web.listen-address", address)
	must(p, err)
	client, err := api.NewClient(api.Config{Address: "http://" + address, Client: &http.Client{Transport: &http.Transport{DialContext: p.plane.Dial}, Timeout: patience}})
	must(p, err)
	p.prometheus = prometheus.NewAPI(client)
}

// awaitValue waits for a query to have one result, of that value.
func (p proof) awaitValue(query string, want model.SampleValue) {
	p.Helper()
	p.await(fmt.Sprintf("%s to be %v", query, want), func() error {
		value, _, _, err := p.prometheus.Query(context.Background(), query, time.Now())
		if vector, _ := value.(model.Vector); err == nil && (len(vector) != 1 || vector[0].Value != want) {
			err = fmt.Errorf("it is [%v]", value)
		}
		return err
	})
}

// awaitScrapes waits until the proxy and the present agent of each node have been scraped.
func (p proof) awaitScrapes() {
	p.Helper()
	for _, n := range p.nodes() {
		agent := p.awaitChartPod(n, "to run", isRunning)
		for _, job := range []string{"crishim", "crishim-agent"} {
			p.awaitValue(fmt.Sprintf(`up{job=%q, node=%q, pod=%q}`, job, n.Hostname, agent.Name), 1)
		}
	}
}

// countEndings checks that Prometheus has the endings of the step Events under their own namespace and
// workload, and that it saw each counter rise: one that is first seen at 1 is lost on every alert and panel.
func (p proof) countEndings() {
	for _, series := range []string{
		`crishim_endings_total{namespace="shop", workload="pod/tidy", cause="deleted", outcome="clean"}`,
		`crishim_endings_total{namespace="shop", workload="pod/stubborn", cause="deleted", outcome="killed"}`,
		`crishim_kills_total{namespace="shop", workload="pod/stubborn"}`,
		`crishim_grace_used_ratio_count{namespace="shop", workload="pod/stubborn"}`,
		`crishim_restarts_total{namespace="shop", workload="pod/shaky", cause="crashed"}`,
	} {
		p.awaitValue(fmt.Sprintf("sum(max_over_time(%[1]s[1h]) - min_over_time(%[1]s[1h]))", series), 1)
	}
	p.awaitValue(`count(increase(crishim_late_requests_total{namespace="shop", workload="pod/busy"}[1h]) > 0)`, 1)
	p.awaitValue(`sum(crishim_harms_total{workload="pod/held"})`, 0)
	p.awaitValue(`count(sum by (kind) (crishim_agent_writes_total{result="ok"}) > 0)`, 2)
	p.awaitValue(`sum(crishim_agent_backlog + crishim_agent_dropped_total)`, 0)
	p.awaitValue(`sum(crishim_agent_log_readable)`, 3)
}

// alerts returns the alerting rules that Prometheus has loaded, once it has evaluated them all.
func (p proof) alerts() (alerts []prometheus.AlertingRule) {
	p.Helper()
	p.await("the rules to be evaluated", func() error {
		loaded, err := p.prometheus.Rules(context.Background(), nil)
		alerts = nil
		for _, group := range loaded.Groups {
			for _, rule := range group.Rules {
				alerts = append(alerts, rule.(prometheus.AlertingRule))
			}
		}
		if i := slices.IndexFunc(alerts, func(a prometheus.AlertingRule) bool { return a.Health != prometheus.RuleHealthGood }); i >= 0 {
			return fmt.Errorf("%s is %s: %s", alerts[i].Name, alerts[i].Health, alerts[i].LastError)
		}
		return err
	})
	return alerts
}

package agent

import (
	"strings"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	dto "github.com/prometheus/client_model/go"
)

// zeroScrapes is enough for both of a pair of Prometheus servers.
const zeroScrapes = 2

// fromZero shows each new series as 0 at first. To Prometheus a counter that appears with 1
// has not risen, and on one node a workload's first ending is often its only one.
type fromZero struct {
	prometheus.Gatherer
	mu      sync.Mutex
	scrapes map[string]int
}

func (z *fromZero) Gather() ([]*dto.MetricFamily, error) {
	z.mu.Lock()
	defer z.mu.Unlock()
	families, err := z.Gatherer.Gather()
	scrapes := map[string]int{}
	for _, family := range families {
		for _, series := range family.GetMetric() {
			parts := []string{family.GetName()}
			for _, label := range series.GetLabel() {
				parts = append(parts, label.GetValue())
			}
			key := strings.Join(parts, "\x00")
			if scrapes[key] = z.scrapes[key] + 1; scrapes[key] <= zeroScrapes {
				zero(series)
			}
		}
	}
	z.scrapes = scrapes
	return families, err
}

func zero(series *dto.Metric) {
	if counter := series.GetCounter(); counter != nil {
		counter.Value = new(0.0)
	}
	if histogram := series.GetHistogram(); histogram != nil {
		histogram.SampleCount, histogram.SampleSum = new(uint64), new(0.0)
		for _, bucket := range histogram.GetBucket() {
			bucket.CumulativeCount = new(uint64)
		}
	}
}

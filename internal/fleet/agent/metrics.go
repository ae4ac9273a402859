package agent

import (
	"net/http"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/crishim/crishim/internal/api"
	"github.com/crishim/crishim/internal/fleet"
)

const (
	// maxWorkloads have series of their own. One that has had no ending for quietFor makes room for another.
	maxWorkloads = 100
	quietFor     = time.Hour
	// otherLabel, which no namespace can be called, stands for the rest.
	otherLabel = "_other"
)

type workload struct{ namespace, name string }

// metrics is safe for concurrent use, but for count.
type metrics struct {
	ofAgent, ofPods                       *prometheus.Registry
	endings, restarts, kills, late, harms *prometheus.CounterVec
	graceUsed                             *prometheus.HistogramVec
	writes                                *prometheus.CounterVec
	readable                              prometheus.Gauge
	// labelled has the time of each workload's last ending.
	labelled *simplelru.LRU[workload, time.Time]
}

func newMetrics(p *place) *metrics {
	m := &metrics{ofAgent: prometheus.NewRegistry(), ofPods: prometheus.NewRegistry()}
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return promauto.With(m.ofPods).NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, append([]string{"namespace", "workload"}, labels...))
	}
	m.endings = counter("crishim_endings_total", "Pods that have ended.", "cause", "outcome")
	m.restarts = counter("crishim_restarts_total", "Deaths of a container whose pod ran on.", "cause")
	m.kills = counter("crishim_kills_total", "Containers whose stop ended with SIGKILL.")
	m.late = counter("crishim_late_requests_total", "Requests seen to be refused or cut while a deleted pod ended.")
	m.harms = counter("crishim_harms_total", "Containers that were killed, or whose hook was cut short, after crishim had held them.")
	m.graceUsed = promauto.With(m.ofPods).NewHistogramVec(prometheus.HistogramOpts{
		Name: "crishim_grace_used_ratio", Help: "The time that a shutdown took, as a share of its grace.", Buckets: []float64{.1, .25, .5, .8, .95, 1.25},
	}, []string{"namespace", "workload"})
	m.labelled, _ = simplelru.NewLRU(maxWorkloads, func(w workload, _ time.Time) { // it fails only for a size below 1
		for _, vec := range []*prometheus.MetricVec{m.endings.MetricVec, m.restarts.MetricVec, m.kills.MetricVec, m.late.MetricVec, m.harms.MetricVec, m.graceUsed.MetricVec} {
			vec.DeletePartialMatch(prometheus.Labels{"namespace": w.namespace, "workload": w.name})
		}
	})

	m.ofAgent.MustRegister(collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	auto := promauto.With(m.ofAgent)
	m.writes = auto.NewCounterVec(prometheus.CounterOpts{Name: "crishim_agent_writes_total", Help: "Deliveries that the controller has written, and tries at one that failed."}, []string{"kind", "result"})
	for _, kind := range []string{"PodEnding", "Event"} {
		for _, result := range []string{"ok", "failed"} {
			m.writes.WithLabelValues(kind, result)
		}
	}
	m.readable = auto.NewGauge(prometheus.GaugeOpts{Name: "crishim_agent_log_readable", Help: "Whether the call log could be read."})
	auto.NewGaugeFunc(prometheus.GaugeOpts{Name: "crishim_agent_backlog", Help: "Events and PodEndings that are yet to be written."},
		func() float64 { return float64(p.backlog()) })
	auto.NewCounterFunc(prometheus.CounterOpts{Name: "crishim_agent_dropped_total", Help: "Events and PodEndings that were given up."},
		func() float64 { return float64(p.droppedDeliveries()) })
	return m
}

func (m *metrics) handler() http.Handler {
	return promhttp.HandlerFor(prometheus.Gatherers{m.ofAgent, &fromZero{Gatherer: m.ofPods}}, promhttp.HandlerOpts{})
}

func (m *metrics) setReadable(readable bool) { m.readable.Set(map[bool]float64{true: 1}[readable]) }

func (m *metrics) countWrites(deliveries []fleet.Delivery, result string) {
	for _, d := range deliveries {
		m.writes.WithLabelValues(map[bool]string{true: "Event", false: "PodEnding"}[d.Notice != nil], result).Inc()
	}
}

// count adds what is new in an account of an ending.
func (m *metrics) count(e api.Ending, n news) {
	if !n.ended && len(n.deaths) == 0 {
		return
	}
	w := m.labels(workload{e.Namespace, e.Workload}, time.Now())
	kills, late, harms := m.kills.WithLabelValues(w.namespace, w.name), m.late.WithLabelValues(w.namespace, w.name), m.harms.WithLabelValues(w.namespace, w.name)
	for _, death := range n.deaths {
		if m.restarts.WithLabelValues(w.namespace, w.name, string(death.Cause.Code)).Inc(); death.Killed {
			kills.Inc()
		}
	}
	if !n.ended {
		return
	}
	m.endings.WithLabelValues(w.namespace, w.name, string(e.Cause.Code), string(e.Outcome)).Inc()
	kills.Add(float64(e.Kills()))
	late.Add(float64(max(e.LateRequests+e.CutRequests, 0)))
	for _, f := range e.Findings {
		if api.Finding.IsHarm(f) {
			harms.Inc()
		}
	}
	if e.Shutdown() && e.GraceSeconds > 0 && !e.TimesUnsure {
		m.graceUsed.WithLabelValues(w.namespace, w.name).Observe(e.Took().Seconds() / e.Grace().Seconds())
	}
}

func (m *metrics) labels(w workload, now time.Time) workload {
	if _, last, _ := m.labelled.GetOldest(); m.labelled.Len() == maxWorkloads && !m.labelled.Contains(w) && now.Sub(last) < quietFor {
		return workload{otherLabel, otherLabel}
	}
	m.labelled.Add(w, now)
	return w
}

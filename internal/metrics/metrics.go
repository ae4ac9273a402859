// Package metrics is crishim's Prometheus metrics. Every label comes from a
// fixed set or from the configuration: none has text from a pod or a caller.
package metrics

import (
	"net/http"
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"google.golang.org/grpc/codes"

	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/internal/version"
)

// State is what is read afresh for each scrape.
type State struct {
	RuntimeUp bool
	// Watching says that there is a watch, and WatchUp that it is current.
	Watching, WatchUp     bool
	ConfigOK              bool
	Relay, RestartPending bool
	EndingPods            int
	LayersOff             int
	DroppedLines          int64
	// Mode is for the namespaces that match none of the Entries.
	Mode    string
	Entries []Entry
}

// Entry is a name or a pattern under "namespaces" in the configuration.
type Entry struct{ Name, Mode string }

// maxEntries caps the series of crishim_mode, which a fleet multiplies by its nodes.
const maxEntries = 50

// Metrics is safe for concurrent use.
type Metrics struct {
	registry *prometheus.Registry
	calls    *prometheus.CounterVec
	seconds  *prometheus.CounterVec
	actions  *prometheus.CounterVec
	warnings *prometheus.CounterVec
	held     *prometheus.HistogramVec
	overtime *prometheus.HistogramVec
	panics   *prometheus.CounterVec
}

// New registers every metric.
func New(state func() State) *Metrics {
	registry := prometheus.NewRegistry()
	registry.MustRegister(stateCollector(state), collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	auto := promauto.With(registry)
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return auto.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
	}
	auto.NewGauge(prometheus.GaugeOpts{
		Name: "crishim_build_info", Help: "Always 1.", ConstLabels: prometheus.Labels{"version": version.String()},
	}).Set(1)
	return &Metrics{
		registry: registry,
		calls:    counter("crishim_calls_total", "CRI calls that have ended.", "method", "code"),
		seconds:  counter("crishim_call_seconds_total", "Time spent in CRI calls, the runtime's included.", "method"),
		actions:  counter("crishim_actions_total", "Calls held, changed, answered or originated.", "rule", "action", "observed"),
		warnings: counter("crishim_warnings_total", "Warnings in the call log.", "rule"),
		panics:   counter("crishim_panics_total", "Panics that were contained.", "layer"),
		held: auto.NewHistogramVec(prometheus.HistogramOpts{
			Name: "crishim_held_seconds", Help: "How long calls were held.", Buckets: []float64{.01, .1, .5, 2, 10, 30, 120, 600},
		}, []string{"rule"}),
		overtime: auto.NewHistogramVec(prometheus.HistogramOpts{
			Name: "crishim_overtime_seconds", Help: "How long containers ran past their grace, in time that a hold had taken.",
			Buckets: []float64{1, 5, 15, 30, 60, 120},
		}, []string{"reason"}),
	}
}

// Handler serves the metrics.
func (m *Metrics) Handler() http.Handler {
	return promhttp.HandlerFor(m.registry, promhttp.HandlerOpts{})
}

// Call counts a call that has ended.
func (m *Metrics) Call(method string, code codes.Code, took time.Duration) {
	if code > codes.Unauthenticated {
		code = codes.Unknown
	}
	m.calls.WithLabelValues(method, code.String()).Inc()
	m.seconds.WithLabelValues(method).Add(took.Seconds())
}

// Record counts a line of the call log.
func (m *Metrics) Record(r journal.Record) {
	switch {
	case r.Event == journal.Warning:
		m.warnings.WithLabelValues(r.Rule).Inc()
	case r.Event == journal.Overran:
		m.overtime.WithLabelValues(string(r.Code)).Observe(r.OverranSeconds)
	case r.Intervened():
		m.actions.WithLabelValues(r.Rule, string(r.Event), strconv.FormatBool(r.Observed)).Inc()
	}
	if r.Event == journal.Held && !r.Observed {
		m.held.WithLabelValues(r.Rule).Observe(r.HeldSeconds)
	}
}

// Panic counts a contained panic.
func (m *Metrics) Panic(layer string) { m.panics.WithLabelValues(layer).Inc() }

type stateCollector func() State

func (stateCollector) Describe(chan<- *prometheus.Desc) {}

func (read stateCollector) Collect(out chan<- prometheus.Metric) {
	send := func(kind prometheus.ValueType, name, help string, value float64) {
		out <- prometheus.MustNewConstMetric(prometheus.NewDesc(name, help, nil, nil), kind, value)
	}
	flag := func(name, help string, set bool) {
		send(prometheus.GaugeValue, name, help, map[bool]float64{true: 1}[set])
	}
	state := read()
	flag("crishim_runtime_up", "Whether the runtime answers.", state.RuntimeUp)
	flag("crishim_config_ok", "Whether the configuration file was good when last read.", state.ConfigOK)
	flag("crishim_relay", "Whether crishim could not start, and is a plain relay.", state.Relay)
	flag("crishim_restart_pending", "Whether a restart waits for starts, hooks or stops, or for a new process that can serve.", state.RestartPending)
	if state.Watching {
		flag("crishim_watch_up", "Whether the API watch is current.", state.WatchUp)
	}
	send(prometheus.GaugeValue, "crishim_ending_pods", "Pods that are ending now.", float64(state.EndingPods))
	send(prometheus.GaugeValue, "crishim_layers_off", "Layers of rules that panics have turned off.", float64(state.LayersOff))
	send(prometheus.CounterValue, "crishim_dropped_lines_total", "Log lines lost to a slow or full output.", float64(state.DroppedLines))

	mode := prometheus.NewDesc("crishim_mode", "Always 1. Without an entry, the mode of the namespaces that match none.", []string{"entry", "mode"}, nil)
	for _, entry := range append([]Entry{{"", state.Mode}}, state.Entries[:min(len(state.Entries), maxEntries)]...) {
		out <- prometheus.MustNewConstMetric(mode, prometheus.GaugeValue, 1, entry.Name, entry.Mode)
	}
}

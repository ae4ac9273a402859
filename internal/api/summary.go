package api

import (
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// EndingSummary is an object in a workload's namespace that sums up all its endings of the last week.
type EndingSummary struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Summary           Summary `json:"summary"`
}

// Summary has what a report needs of one workload. Each of its lists has a bound.
type Summary struct {
	Version  int    `json:"v"`
	Workload string `json:"workload"`
	// Hours has those in which a pod ended, in order.
	Hours []Hour `json:"hours"`
	// Nodes has the time of the last ending on each.
	Nodes map[string]time.Time `json:"nodes,omitempty"`
	// Shutdowns are the latest, for the medians, and Pods the latest that are over, which may show a finding to be past.
	Shutdowns []Shutdown `json:"shutdowns,omitempty"`
	Pods      []Mark     `json:"pods,omitempty"`
	// Findings and Verdicts have the latest of each kind.
	Findings []MarkedFinding `json:"findings,omitempty"`
	Verdicts []MarkedVerdict `json:"verdicts,omitempty"`
	// Latest is the latest ending, Troubled the latest with a problem, and Evicted the latest by the eviction API.
	Latest   *Ending `json:"latest,omitempty"`
	Troubled *Ending `json:"troubled,omitempty"`
	Evicted  *Ending `json:"evicted,omitempty"`
	// Counted has the IDs of the latest deliveries, so that one which is repeated counts once.
	Counted []string `json:"counted,omitempty"`
}

// Counts are the numbers of endings that can be added up, by name.
type Counts map[string]float64

// Hour is the endings of one hour of the clock.
type Hour struct {
	// From and To span them.
	From                  time.Time `json:"from"`
	To                    time.Time `json:"to"`
	Counts                Counts    `json:"counts"`
	LongestSeconds        float64   `json:"longestSeconds,omitempty"`
	LongestOverrunSeconds float64   `json:"longestOverrunSeconds,omitempty"`
}

// Shutdown is how long one took, and what grace it had.
type Shutdown struct {
	At           time.Time `json:"at"`
	Seconds      float64   `json:"seconds"`
	GraceSeconds int64     `json:"graceSeconds"`
}

// Mark is when a pod ended, and under what settings.
type Mark struct {
	At       time.Time `json:"at"`
	Settings string    `json:"settings,omitempty"`
}

// MarkedFinding is a finding, and the pod that it was last made in.
type MarkedFinding struct {
	Finding Finding `json:"finding"`
	Pod     string  `json:"pod"`
	Mark    Mark    `json:"mark"`
}

// MarkedVerdict is a prediction, and the pod that it was last made for.
type MarkedVerdict struct {
	Prediction Prediction `json:"prediction"`
	OptedOut   bool       `json:"optedOut,omitempty"`
	Mark       Mark       `json:"mark"`
}

// Endings returns the few that it has whole.
func (s Summary) Endings() (endings []Ending) {
	for _, e := range []*Ending{s.Latest, s.Troubled, s.Evicted} {
		if e != nil {
			endings = append(endings, *e)
		}
	}
	return endings
}

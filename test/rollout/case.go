package rollout

import (
	"fmt"
	"slices"
	"time"
)

// Balancer is what spreads the requests over a Deployment's pods.
type Balancer string

// The balancers.
const (
	// KubeProxy gets a new connection for each request.
	KubeProxy Balancer = "Service"
	// HAProxy keeps connections alive, checks no health and retries nothing.
	HAProxy Balancer = "HAProxy"
	// Client is the load's own round robin, which needs no further program.
	Client Balancer = "balancer"
)

// Route is a way for requests to reach the pods.
type Route struct {
	Balancer Balancer
	// Lag is how late it hears of each change to the endpoints. kube-proxy has only its own.
	Lag time.Duration
	// Slow is how long some of the answers take.
	Slow time.Duration
}

func (r Route) String() string {
	if r.Balancer == KubeProxy {
		return string(r.Balancer)
	}
	return fmt.Sprintf("%s, %g s late", r.Balancer, r.Lag.Seconds())
}

// Case is one Deployment, which is rolled out until Requests have been sent.
type Case struct {
	// Name is that of the Deployment and its Service.
	Name  string
	App   App
	Route Route
	// Sleep is the seconds of a preStop sleep, and Drain asks for crishim's drain.
	Sleep int64
	Drain bool

	Requests, PerSecond int
}

// Result is what a Case measured.
type Result struct {
	Tally
	// Endings has each replaced pod's time from delete to exit, shortest first.
	Endings []time.Duration
}

// Median is that of the Endings.
func (r Result) Median() time.Duration { return r.Endings[len(r.Endings)/2] }

// Longest is that of the Endings.
func (r Result) Longest() time.Duration { return slices.Max(r.Endings) }

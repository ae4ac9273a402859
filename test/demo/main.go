// Command demo rolls out the same Deployment and deletes the same pods without
// and with crishim, and prints the results side by side.
package main

import (
	"cmp"
	"fmt"
	"log"
	"math"
	"os"
	"time"

	"github.com/crishim/crishim/internal/api"
	"github.com/crishim/crishim/internal/display"
	"github.com/crishim/crishim/internal/render"
	"github.com/crishim/crishim/test/node"
	"github.com/crishim/crishim/test/rollout"
)

const (
	config = "grace: {namespaces: {capped: 3s}}"
	span   = 8500 * time.Millisecond
	width  = 26
)

// lateBalancer is the rollout. A node without crishim pays its annotation no heed.
var lateBalancer = rollout.Case{
	Name: "web", App: rollout.GoServer, Route: rollout.Route{Balancer: rollout.Client, Lag: 4 * time.Second}, Drain: true, Requests: 1, PerSecond: 50,
}

// shows are the pods, each with what it is there to show.
var shows = []struct {
	title string
	node.PodSpec
}{
	{"Sidecars outlive the app", node.PodSpec{Name: "meshed", Grace: 30, Containers: []node.Container{
		{Name: "app", Drain: 4 * time.Second}, {Name: "fluent-bit", Drain: time.Second}, {Name: "istio-proxy"},
	}}},
	{"A grace of 2^63-1 does not overflow", node.PodSpec{Name: "patient", Grace: math.MaxInt64, Containers: []node.Container{{Name: "app", Drain: 3 * time.Second}}}},
	{"grace.max of 3 s caps a grace of 8", node.PodSpec{Name: "stubborn", Namespace: "capped", Grace: 8, Containers: []node.Container{{Name: "app", Drain: node.Ignores}}}},
}

// result is one run of all the shows.
type result struct {
	// rollout is nil where there was no real node.
	rollout *rollout.Result
	lives   []*node.Life
	// notFound counts the kubelet's tries at removal that failed.
	notFound int
}

func main() {
	log.SetFlags(0)
	if err := run(); err != nil {
		log.Fatal("demo: ", err)
	}
}

func run() error {
	without, with, err := onRealNodes()
	if err != nil {
		log.Printf("Using the in-memory runtime and a model of the kubelet, because %v.", err)
		if without, with, err = inMemory(); err != nil {
			return err
		}
	}

	p := display.NewPrinter(os.Stdout)
	sideBySide := func(left, right string) { p.Line("%14s%-*s%s", "", width+14, left, right) }
	p.Line("")
	sideBySide("WITHOUT CRISHIM", "WITH CRISHIM")
	p.Line("\nA rollout behind a balancer that is %s late", display.Span(lateBalancer.Route.Lag))
	if with.rollout == nil {
		p.Line("  Not shown: it takes real connections to real pods, and so root on Linux.")
	} else {
		sideBySide(lost(without.rollout), lost(with.rollout))
		sideBySide(podsEnd(without.rollout), podsEnd(with.rollout))
	}
	for i, show := range shows {
		p.Line("\n%s", show.title)
		left, right := chart(show.PodSpec, without.lives[i]), chart(show.PodSpec, with.lives[i])
		for j, row := range left.Rows {
			p.Line("  %-11s %s %-12s %s %s", row.Container, left.Draw(p, row, width), end(row, without.lives[i]),
				right.Draw(p, right.Rows[j], width), end(right.Rows[j], with.lives[i]))
		}
	}
	p.Line("\nEach container is removed once")
	sideBySide(fmt.Sprint(without.notFound, " NotFound errors"), fmt.Sprint(with.notFound, " NotFound errors"))
	p.Line("\n- running   = after SIGTERM   o exit   X SIGKILL")
	return p.Err()
}

func lost(r *rollout.Result) string { return fmt.Sprintf("%d of %d requests lost", r.Failed, r.Sent) }

func podsEnd(r *rollout.Result) string { return "pods end after " + display.Span(r.Median()) }

// chart draws what the containers themselves reported.
func chart(spec node.PodSpec, life *node.Life) render.Chart {
	ending := api.Ending{Start: life.Zero()}
	for _, c := range spec.Containers {
		at := func(event string) time.Time { return cmp.Or(life.Times(c.Name, event)...) }
		ending.Containers = append(ending.Containers, api.Termination{Container: c.Name, Term: at(node.Term), Exit: at(node.Died), Killed: at(node.Drained).IsZero()})
	}
	return render.ChartOver(ending, span)
}

func end(row render.Row, life *node.Life) string { return display.Span(row.Exit.Sub(life.Zero())) }

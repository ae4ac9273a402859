// Package agent follows a node's call log, and tells how its pods ended: in JSON lines and
// metrics, and to the controller, which writes that into the cluster. The proxy does not know of it.
package agent

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"path/filepath"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/crishim/crishim/internal/api"
	"github.com/crishim/crishim/internal/diagnose"
	"github.com/crishim/crishim/internal/display"
	"github.com/crishim/crishim/internal/fleet"
	"github.com/crishim/crishim/internal/journal"
)

const (
	readEvery = 500 * time.Millisecond
	// lastExits is how long an agent that is told to stop waits for exits. It leaves the pods that still lack one to the next agent.
	lastExits = 10 * time.Second
	// lastOffers is how long an agent that is told to stop goes on delivering, since its node may not come back.
	lastOffers = 20 * time.Second
)

// Options says which node an agent is of, and where it reports.
type Options struct {
	// StateDir has the call log, and the folder "agent" for the agent's place.
	StateDir, Node string
	// Deliver sends a request to the controller.
	Deliver func(context.Context, fleet.Request) (fleet.Reply, error)
	// Health asks the node's proxy.
	Health func(context.Context) api.Health
	// Out gets the JSON lines, and Log all else.
	Out io.Writer
	Log *zap.Logger
}

// Agent is one node's. Run it once.
type Agent struct {
	Options
	place   *place
	metrics *metrics
	// woken tells the sender of new deliveries.
	woken chan struct{}
	// troubles keeps a lasting fault from filling the log.
	troubles troubles

	// These belong to the goroutine that reads the log.
	reader  *journal.Reader
	builder *diagnose.Builder
	lines   *json.Encoder
	// looking says that the builder will tell of the same pods again.
	looking bool
}

// New goes on from the place that an earlier agent of this node has left.
func New(options Options) *Agent {
	a := &Agent{Options: options, reader: journal.NewReader(options.StateDir), lines: display.NewJSONEncoder(options.Out), woken: make(chan struct{}, 1)}
	a.troubles.log = options.Log
	var err error
	if a.place, err = openPlace(filepath.Join(options.StateDir, "agent"), time.Now()); err != nil {
		a.Log.Warn("the agent's place cannot be read, so the last week's endings are told again", zap.Error(err))
	}
	a.metrics, a.builder = newMetrics(a.place), diagnose.NewBuilder(diagnose.Options{}, a.take)
	return a
}

// Metrics serves them.
func (a *Agent) Metrics() http.Handler { return a.metrics.handler() }

// Backlog counts the deliveries that are yet to be written.
func (a *Agent) Backlog() int { return a.place.backlog() }

// Run goes on until ctx ends, and then for up to lastExits and lastOffers.
func (a *Agent) Run(ctx context.Context) {
	defer a.reader.Close()
	sending, stopSending := context.WithCancel(context.WithoutCancel(ctx))
	defer stopSending()
	allRead := make(chan struct{})
	var sender sync.WaitGroup
	sender.Go(func() { a.send(sending, allRead) })

	a.follow(ctx)
	close(allRead)
	defer time.AfterFunc(lastOffers, stopSending).Stop()
	sender.Wait()
	a.save()
}

func (a *Agent) follow(ctx context.Context) {
	read := time.NewTicker(readEvery)
	defer read.Stop()
	for a.read(); ; {
		select {
		case <-read.C:
			a.read()
		case <-ctx.Done():
			until := time.Now().Add(lastExits)
			for a.read(); a.builder.AwaitsExit() && time.Now().Before(until); a.read() {
				<-read.C
			}
			a.builder.LastLook()
			return
		}
	}
}

// read begins at the start of the log, since an ending is told from all its records. The place knows what is news.
func (a *Agent) read() {
	a.builder.Now = time.Now()
	err := a.reader.Read(func(r journal.Record) error { a.builder.Add(r); return nil })
	a.metrics.setReadable(err == nil)
	a.troubles.report("the call log cannot be read", err)
	a.looking = true
	a.builder.Look()
	a.looking = false
}

func (a *Agent) save() {
	a.troubles.report("the agent's place cannot be saved, so the next agent will tell of endings again", a.place.save())
}

func (a *Agent) take(e api.Ending) {
	if e.Node = a.Node; worthTelling(e) && !ripe(e, a.builder.Now, !a.looking) {
		return
	}
	news, ok := a.place.enter(e, a.builder.Now)
	if ok {
		a.troubles.report("endings cannot be printed", a.lines.Encode(e))
		a.metrics.count(e, news)
	}
	if news.delivers {
		select {
		case a.woken <- struct{}{}:
		default:
		}
	}
}

// worthTelling leaves out a pod of which only a late delete is on record, or an init container that finished.
// Such an account may still correct an earlier one.
func worthTelling(e api.Ending) bool {
	return len(e.Problems)+len(e.History) > 0 || e.WouldChange || (e.Ended && (len(e.Containers) > 0 || e.Changed))
}

// ripe reports whether an ending is unlikely to read otherwise in a moment. last says that no later account will come.
func ripe(e api.Ending, now time.Time, last bool) bool {
	const (
		// A container's death may be the start of its pod's end.
		podFollows = 5 * time.Second
		// The API server learns of an eviction only after the containers have stopped.
		causeFollows = 15 * time.Second
		// By then the end of the pod is not going to be on record.
		endFollows = 5 * time.Minute
	)
	age := now.Sub(e.End).Abs()
	switch {
	case e.Stuck != nil && e.Stuck.On != api.OnHook: // a long hook may be within its grace
		return true
	case !e.Ended:
		return age >= podFollows
	case !e.Over:
		return age-endFollows >= e.Grace()
	}
	return e.Cause.Certainty == api.Known || age >= causeFollows || last
}

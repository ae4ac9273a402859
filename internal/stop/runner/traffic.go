package runner

import (
	"context"
	"time"

	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/internal/node/kernel"
	"github.com/crishim/crishim/internal/node/pods"
)

// recordEvery is how often traffic is read where no drain waits for it. On a
// node that is being emptied, the kernel's socket tables are costly to walk.
const recordEvery = time.Second

// watchTraffic tells the machine when requests reach a deleted pod, until its
// sandbox has stopped. It then records how many came after the app's SIGTERM.
func (o *owner) watchTraffic(ctx context.Context, every time.Duration, lookNow <-chan struct{}) {
	network, err := o.openNetwork(ctx)
	if err != nil {
		o.sense(ctx, func(s *senses) bool { s.traffic.Unseen = err.Error(); return true })
		return
	}
	defer network.Close()
	pod, _ := o.env.Pods.Pod(o.sandbox)
	record, lookedAt, signalledAt := pod.Stamp(journal.Record{Event: journal.Traffic}), time.Now(), time.Time{}
	quietSince := lookedAt

	for ctx.Err() == nil {
		select {
		case <-ctx.Done():
		case <-lookNow:
		case <-time.After(every):
		}
		if current, known := o.env.Pods.Pod(o.sandbox); known {
			pod = current
		}
		since, seenUpTo := lookedAt, time.Now()
		requests, err := network.Requests(probesOf(pod))
		if lookedAt = time.Now(); err != nil {
			o.sense(ctx, func(s *senses) bool { s.traffic.Unseen = err.Error(); return true })
			break
		}
		if requests > 0 {
			record.LastRequest, quietSince = lookedAt, lookedAt
		}
		o.sense(ctx, func(s *senses) bool {
			signalledAt, s.traffic.QuietFor = s.appSignalledAt, max(seenUpTo.Sub(quietSince), 0)
			return s.drains
		})
		if !signalledAt.IsZero() && !since.Before(signalledAt) { // so that none is counted that came before
			record.Count += requests
		}
	}
	if !o.frozen.Load() { // or else the next process sees the rest, and records that
		o.env.Record(record)
	}
}

func (o *owner) openNetwork(ctx context.Context) (Network, error) {
	if o.boot.Kernel == nil {
		return nil, errNoKernel
	}
	for {
		network, err := o.boot.Kernel.OpenNetwork(ctx, o.env.Runtime, o.sandbox)
		if !isPassing(err) || !pause(ctx) {
			return network, err
		}
	}
}

func probesOf(pod pods.Pod) (probes []kernel.Probe) {
	for _, probe := range pod.API.Probes {
		probes = append(probes, kernel.Probe(probe))
	}
	return probes
}

package rollout

import (
	"context"
	"fmt"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/crishim/crishim/test/node"
)

// Prepare makes a node ready for Run.
func Prepare(n *node.Node) (*node.Cluster, error) {
	if err := n.ImportServer(); err != nil {
		return nil, err
	}
	return n.StartCluster()
}

// Run measures cases side by side, and removes their pods. It takes at most ten minutes.
func Run(cluster *node.Cluster, cases ...Case) ([]Result, error) {
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Minute)
	defer cancel()
	results := make([]Result, len(cases))
	var deployed sync.WaitGroup
	deployed.Add(len(cases))
	var all errgroup.Group
	for i, c := range cases {
		all.Go(func() error {
			d, err := deploy(ctx, cluster, c)
			deployed.Done()
			if deployed.Wait(); err == nil {
				results[i], err = d.measure(ctx)
			}
			if err != nil {
				return fmt.Errorf("%s: %w", c.Name, err)
			}
			return d.remove(ctx)
		})
	}
	return results, all.Wait()
}

// measure sends requests only during rollouts, each of which lasts until its
// old pods are gone and the balancer has heard so.
func (d *deployment) measure(ctx context.Context) (Result, error) {
	ctx, fail := context.WithCancelCause(ctx)
	load, stopBalancer, err := d.balance(ctx, fail)
	defer stopBalancer()
	defer fail(nil)
	if err == nil {
		err = node.Await(30*time.Second, "a first request to pass", func() error { return load.Start().Stop().FirstError })
	}
	if err != nil {
		return Result{}, err
	}
	flow := load.Start()
	defer flow.Stop()
	for flow.Tally().Sent < d.Requests {
		if err := d.roll(ctx); err != nil {
			return Result{}, err
		}
		time.Sleep(time.Until(d.lastDelete().Add(d.Route.Lag)))
	}
	result := Result{Tally: flow.Stop()}
	if result.Endings, err = d.endings(); err != nil {
		return result, err
	}
	return result, context.Cause(ctx)
}

func (d *deployment) lastDelete() (last time.Time) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, at := range d.deleted {
		if at.After(last) {
			last = at
		}
	}
	return last
}

// balance starts the Case's balancer, and returns a load that goes through it.
func (d *deployment) balance(ctx context.Context, fail func(error)) (load Load, stop func(), err error) {
	load, stop = Load{Dial: d.cluster.DialFromNode, PerSecond: d.PerSecond, GRPC: d.App.GRPC, Slow: d.Route.Slow}, func() {}
	switch d.Route.Balancer {
	case KubeProxy:
		load.Target = func() string { return fmt.Sprintf("%s:%d", d.clusterIP, d.App.Port) }
	case Client:
		pods := roundRobin{port: d.App.Port}
		load.Target, err = pods.next, d.follow(ctx, pods.update, fail)
	case HAProxy:
		var h *haproxy
		if h, err = startHAProxy(d.cluster.Node, d.Name, d.App); err == nil {
			load.Dial, load.Target, load.KeepAlive = h.dial, func() string { return d.Name }, true
			stop, err = func() { _ = h.Stop(syscall.SIGTERM) }, d.follow(ctx, h.update, fail)
		}
	}
	return load, stop, err
}

//go:build e2e && linux

package twin

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/crishim/crishim/test/node"
	"github.com/crishim/crishim/test/usage"
)

// settle is for the kubelet to see the last starts.
const settle = 2 * second

// together runs jobs at the same time, and waits for all.
func together(jobs ...func() error) error {
	return each(jobs, func(job func() error) error { return job() })
}

// each runs a job for all items at the same time, and waits for all.
func each[T any](items []T, job func(T) error) error {
	var running sync.WaitGroup
	errs := make([]error, len(items))
	for i, item := range items {
		running.Go(func() { errs[i] = job(item) })
	}
	running.Wait()
	return errors.Join(errs...)
}

// run takes the wave's pods through their lives on both nodes, and judges them.
func (w wave) run(t *testing.T, without, with side, podsBefore int) (pairs []*pair) {
	for _, c := range w.cases {
		copies := max(1, c.copies)
		if *quick {
			copies = min(copies, quickCopies)
		}
		for range copies {
			pairs = append(pairs, newPair(c, podsBefore+len(pairs), without, with))
		}
	}
	began, busy := time.Now(), usage.Busy()
	if w.rolling > 0 {
		roll(pairs, w.rolling)
	} else {
		must(t, w.endTogether(pairs, without.Node, with.Node))
	}
	fmt.Printf("\n%s: %d pods in %.0f s, with the machine %.0f%% busy\n", w.name, len(pairs), time.Since(began).Seconds(), 100*busy())
	judge(t, pairs)
	return pairs
}

// roll keeps the load even. Starting or ending many pods at once takes the whole
// machine, and the times then tell of its scheduler and not of crishim.
func roll(pairs []*pair, atOnce int) {
	pairs = slices.Clone(pairs) // mixed, always alike, so that the costly ones do not come in a row
	rand.New(rand.NewPCG(1, 1)).Shuffle(len(pairs), func(i, j int) { pairs[i], pairs[j] = pairs[j], pairs[i] })
	var living errgroup.Group
	living.SetLimit(atOnce)
	for _, p := range pairs {
		living.Go(func() error {
			p.onBoth(steps(p.create, p.awaitReady))
			time.Sleep(settle)
			p.onBoth(p.finish)
			p.collect()
			return nil
		})
		time.Sleep(15 * second / time.Duration(atOnce))
	}
	_ = living.Wait() // the errors are in the pairs
}

func (w wave) endTogether(pairs []*pair, without, with *node.Node) error {
	nodes := []*node.Node{without, with}
	for _, p := range pairs {
		p.onBoth(p.create)
	}
	for _, p := range pairs { // one by one, since each wait has a limit
		p.onBoth(p.awaitReady)
	}
	if err := onNodes(nodes, w.before); err != nil {
		return err
	}
	time.Sleep(settle)

	var err error
	if w.inTurn && !*quick {
		err = errors.Join(w.end(pairs, without), w.end(pairs, with))
	} else {
		err = w.end(pairs, nodes...)
	}
	for _, p := range pairs {
		p.collect()
	}
	return errors.Join(err, onNodes(nodes, w.after))
}

// end ends the pods on some of the nodes, and makes the wave's trouble there.
func (w wave) end(pairs []*pair, nodes ...*node.Node) error {
	var ending sync.WaitGroup
	defer ending.Wait()
	for _, p := range pairs {
		sides := slices.DeleteFunc([]*trial{p.without, p.with}, func(side *trial) bool { return !slices.Contains(nodes, side.node) })
		ending.Go(func() {
			time.Sleep(p.delay)
			p.on(p.finish, sides...)
		})
	}
	if w.trouble != nil {
		time.Sleep(troubleAt)
	}
	return onNodes(nodes, w.trouble)
}

// onNodes takes a nil job as nothing to do.
func onNodes(nodes []*node.Node, job func(*node.Node) error) error {
	if job == nil {
		return nil
	}
	return each(nodes, job)
}

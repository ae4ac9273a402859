//go:build e2e && linux

package twin

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/crishim/crishim/test/node"
)

var (
	quick   = flag.Bool("quick", false, "run only the part that CI runs")
	only    = flag.String("pods", "", "run only the pods whose wave, description or rule matches this regular expression")
	observe = flag.Bool("observe", false, `give the node "without" a crishim that observes, and check what its report predicts`)
	binary  = flag.String("crishim", "", "the absolute path of a crishim to try in place of the checkout's")
)

// pair is one pod on both nodes.
type pair struct {
	podCase
	versions      node.Versions
	without, with *trial

	verdict Verdict
	why     []string
	// onRecord says that the case's rule acted on the pod.
	onRecord bool
	// predicted is the verdict of crishim report on the node that observes.
	predicted string
}

// TestTwin runs every pod on the first of $CRISHIM_NODES. The other kubelets
// get the pods whose rule has nothing to mend on the first.
func TestTwin(t *testing.T) {
	must(t, node.Possible())
	tools, err := node.Fetch(os.Stderr, "node")
	must(t, err)
	filter, err := regexp.Compile(*only)
	must(t, err)

	var pairs []*pair
	for i, versions := range node.Pairs() {
		chosen := choose(func(w wave, c podCase) bool {
			return (c.quick || !*quick) && slices.ContainsFunc([]string{w.name, c.name, c.rule}, filter.MatchString) &&
				(i == 0 || (c.shows != nil && c.shows(versions) && !c.shows(node.Pairs()[0])))
		})
		if len(chosen) > 0 {
			t.Run(versions.Kubelet, func(t *testing.T) {
				without, with := startNodes(t, tools, versions)
				for _, w := range chosen {
					pairs = append(pairs, runWave(t, w, without, with, len(pairs))...)
				}
			})
		}
	}
	if len(pairs) == 0 {
		t.Fatal("no pod ran")
	}
	checkVerdicts(t, pairs)
	checkRules(t, pairs, !*quick && *only == "")
	if *observe {
		checkPredictions(t, pairs)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func choose(wanted func(wave, podCase) bool) (chosen []wave) {
	for _, w := range waves() {
		w.cases = slices.DeleteFunc(slices.Clone(w.cases), func(c podCase) bool { return !wanted(w, c) })
		if len(w.cases) > 0 {
			chosen = append(chosen, w)
		}
	}
	return chosen
}

// together runs jobs at the same time, and waits for all.
func together(jobs ...func() error) error {
	var running sync.WaitGroup
	errs := make([]error, len(jobs))
	for i, job := range jobs {
		running.Go(func() { errs[i] = job() })
	}
	running.Wait()
	return errors.Join(errs...)
}

func startNodes(t *testing.T, tools node.Tools, versions node.Versions) (without, with *node.Node) {
	start := func(n **node.Node, name string, options node.Options) func() error {
		return func() (err error) {
			options.Name, options.Versions, options.Binary, options.Watch = "twin-"+name+"-"+versions.Kubelet, versions, *binary, true
			if *n, err = node.Start(tools, options); err == nil {
				t.Cleanup(func() {
					if (*n).Close(); strings.Contains((*n).Read("crishim.log"), "panic") {
						t.Errorf("crishim panicked: see %s", (*n).Dir)
					}
				})
			}
			return err
		}
	}
	must(t, together(
		start(&without, "without", node.Options{Crishim: *observe, Config: "mode: observe"}),
		start(&with, "with", node.Options{Crishim: true, Config: "mode: enforce"})))
	fmt.Printf("kubelet %s, containerd %s; the logs are in %s and %s\n", versions.Kubelet, versions.Containerd, without.Dir, with.Dir)
	return without, with
}

// onEach runs a job on the nodes at the same time, so that the machine's noise
// falls on all alike. The job may be nil.
func onEach(nodes []*node.Node, job func(*node.Node) error) error {
	var jobs []func() error
	for _, n := range nodes {
		if job != nil {
			jobs = append(jobs, func() error { return job(n) })
		}
	}
	return together(jobs...)
}

// onPods runs a job for all of one node's pods at the same time.
func onPods(n *node.Node, pairs []*pair, job func(index int, p *pair, side *trial) error) error {
	var jobs []func() error
	for i, p := range pairs {
		side := p.with
		if side.node != n {
			side = p.without
		}
		jobs = append(jobs, func() error {
			if err := job(i, p, side); err != nil {
				return fmt.Errorf("%s (%s on %s): %w", p.name, side.Spec.Name, n.Name, err)
			}
			return nil
		})
	}
	return together(jobs...)
}

func runWave(t *testing.T, w wave, without, with *node.Node, podsBefore int) (pairs []*pair) {
	nodes, began := []*node.Node{without, with}, time.Now()
	must(t, onEach(nodes, w.before))
	for _, c := range w.cases {
		copies := max(1, c.copies)
		if *quick {
			copies = min(copies, quickCopies)
		}
		for range copies {
			pairs = append(pairs, newPair(t, c, podsBefore+len(pairs), without, with))
		}
	}
	for _, p := range pairs { // one by one, since each wait has a limit
		must(t, errors.Join(p.without.AwaitStart(), p.with.AwaitStart()))
	}
	must(t, onEach(nodes, func(n *node.Node) error {
		return onPods(n, pairs, func(_ int, p *pair, side *trial) error { return steps(p.prepare)(side) })
	}))
	time.Sleep(2 * second) // for the kubelet to see the last starts

	started := time.Now()
	end := func(n *node.Node) error { return w.end(n, pairs) }
	var err error
	if w.inTurn && !*quick {
		err = errors.Join(end(without), end(with))
	} else {
		err = onEach(nodes, end)
	}
	if err = errors.Join(err, onEach(nodes, w.after)); err != nil {
		t.Error(err) // the other pods' verdicts still count
	}

	fmt.Printf("\n%s: %d pods, started in %.0f s and ended in %.0f s\n", w.name, len(pairs), started.Sub(began).Seconds(), time.Since(started).Seconds())
	judge(t, pairs)
	for _, p := range pairs {
		p.without.remove()
		p.with.remove()
	}
	return pairs
}

// end ends the wave's pods on one node, and makes its trouble there.
func (w wave) end(n *node.Node, pairs []*pair) error {
	return together(func() error {
		return onPods(n, pairs, func(i int, p *pair, side *trial) error {
			time.Sleep(p.delay + time.Duration(i)*w.apart)
			return side.run(p.end)
		})
	}, func() error {
		if w.trouble == nil {
			return nil
		}
		time.Sleep(troubleAt)
		return w.trouble(n)
	})
}

func newPair(t *testing.T, c podCase, number int, without, with *node.Node) *pair {
	c.pod.Name = fmt.Sprintf("%s-%d", cmp.Or(c.pod.Name, "web"), number)
	create := func(n *node.Node) *trial {
		side, err := newTrial(n, c)
		must(t, err)
		t.Cleanup(side.close)
		return side
	}
	return &pair{podCase: c, versions: with.Versions, without: create(without), with: create(with)}
}

//go:build e2e && soak && linux

package e2e

import (
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/crishim/crishim/test/node"
)

var (
	lifecycles = flag.Int("lifecycles", 300, "how many pods the soak runs")
	faults     = flag.Int("faults", 100, "how many kills and restarts it makes")
	soakSeed   = flag.Uint64("seed", 1, "the seed of its choices")
)

const soakGrace = 10 * second

// outage is a time in which one of the node's programs was away.
type outage struct {
	what     string
	signal   syscall.Signal
	from, to time.Time
}

type soak struct {
	*testing.T
	node    *node.Node
	begun   atomic.Int64
	outages []outage // read only once the troublemaker is done
}

func TestSoak(t *testing.T) {
	s := &soak{T: t, node: startNode(t, node.Options{Name: "soak", Versions: newest(), Crishim: true, Watch: true})}
	pods := make([]*node.Pod, *lifecycles)
	var all sync.WaitGroup
	all.Go(s.makeTrouble)
	for range 10 {
		all.Go(func() {
			for i := s.begun.Add(1) - 1; i < int64(len(pods)); i = s.begun.Add(1) - 1 {
				pods[i] = s.live(int(i))
			}
		})
	}
	all.Wait()

	counts := map[string][2]int{} // crishim's doing, and another's
	for _, pod := range pods {
		for _, f := range s.findings(pod) {
			count := counts[f.kind]
			if f.cause == "" {
				count[0]++
				t.Errorf("%s: %s %s: %v; %s", pod.Spec.Name, f.container, f.kind, &pod.Life, s.near(pod))
			} else {
				count[1]++
				t.Logf("%s: %s %s, because %s", pod.Spec.Name, f.container, f.kind, f.cause)
			}
			counts[f.kind] = count
		}
	}
	counts["leaked"] = [2]int{s.leaked()}
	t.Logf("%d lifecycles, %d faults", len(pods), len(s.outages))
	for _, kind := range []string{"killed early", "killed late", "stopped out of order", "restarted", "leaked"} {
		t.Logf("%-21s %d by crishim, %d otherwise", kind+":", counts[kind][0], counts[kind][1])
	}
	t.Logf("restarted because SIGKILL of crishim cut off their start: %d", counts[startCutOff][1])
}

// makeTrouble spreads the faults over the lifecycles.
func (s *soak) makeTrouble() {
	random := rand.New(rand.NewPCG(*soakSeed, 0))
	for i := range *faults {
		for s.begun.Load() <= int64(i**lifecycles / *faults) {
			time.Sleep(100 * time.Millisecond)
		}
		time.Sleep(second + time.Duration(random.Int64N(int64(2*second))))
		what := []string{"crishim", "crishim", "containerd", "kubelet"}[random.IntN(4)]
		service := map[string]*node.Service{"crishim": s.node.Proxy, "containerd": s.node.Runtime, "kubelet": s.node.Kubelet}[what]
		o := outage{what: what, signal: []syscall.Signal{syscall.SIGKILL, syscall.SIGTERM}[random.IntN(2)], from: time.Now()}
		if err := service.Restart(o.signal, time.Duration(random.Int64N(int64(second/2)))); err != nil {
			s.Error(err)
		}
		if what == "kubelet" { // which exits if the runtime is away while it starts
			time.Sleep(2 * second)
		}
		o.to = time.Now()
		s.outages = append(s.outages, o)
	}
}

// live takes one pod from creation to its end.
func (s *soak) live(i int) *node.Pod {
	random := rand.New(rand.NewPCG(*soakSeed, uint64(i+1)))
	app := node.Container{Name: "app", Drain: time.Duration(1+random.IntN(4)) * second}
	switch random.IntN(4) {
	case 0:
		app.Drain = node.Ignores
	case 1:
		app.PreStop = node.ExecHook(second)
	}
	pod, err := s.node.Create(node.PodSpec{Name: fmt.Sprint("soak-", i), Grace: int64(soakGrace / second), Containers: containers{app, {Name: "istio-proxy"}}})
	if err != nil {
		s.Error(err)
		return nil
	}
	defer pod.Close()
	if err := pod.AwaitStart(); err != nil {
		s.Errorf("%s: %v", pod.Spec.Name, err)
	}
	time.Sleep(time.Duration(random.Int64N(int64(2 * second))))
	if err := errors.Join(pod.Delete(), pod.AwaitGone(3*time.Minute)); err != nil {
		s.Errorf("%s: %v", pod.Spec.Name, err)
	}
	return pod
}

// finding is something that went wrong, and its cause if that was not crishim.
type finding struct{ container, kind, cause string }

func (s *soak) findings(pod *node.Pod) (found []finding) {
	if pod == nil {
		return nil
	}
	deadline := pod.Zero().Add(soakGrace)
	first := func(container, event string) time.Time { return append(pod.Times(container, event), time.Time{})[0] }
	for _, c := range pod.Spec.Containers {
		died, killed := first(c.Name, node.Died), first(c.Name, node.Drained).IsZero()
		if killed && !died.IsZero() && died.Before(deadline) {
			found = append(found, finding{c.Name, "killed early", ""})
		}
		// crishim leaves a punctual kubelet its lag and its rounding.
		if died.After(deadline.Add(4*second + late)) {
			found = append(found, finding{c.Name, "killed late", s.blame(pod.Zero(), died, "containerd")})
		}
		if starts := pod.Starts(c.Name); len(starts) > 1 && s.killedCrishimAt(starts[0]) {
			found = append(found, finding{c.Name, startCutOff, "crishim got SIGKILL during its StartContainer"})
		} else if len(starts) > 1 {
			found = append(found, finding{c.Name, "restarted", s.blame(starts[0], starts[1], "containerd", "kubelet")})
		}
	}
	if term := first("istio-proxy", node.Term); !term.IsZero() && term.Before(first("app", node.Died)) && term.Before(deadline.Add(-2*second)) {
		found = append(found, finding{"istio-proxy", "stopped out of order", ""})
	}
	return found
}

// startCutOff is counted apart, as a known risk: containerd undoes a start whose
// connection closes.
const startCutOff = "restarted at its start"

func (s *soak) killedCrishimAt(at time.Time) bool {
	return slices.ContainsFunc(s.outages, func(o outage) bool {
		return o.what == "crishim" && o.signal == syscall.SIGKILL && o.from.Sub(at).Abs() < second
	})
}

// blame names an outage of another program that overlaps a time.
func (s *soak) blame(from, to time.Time, programs ...string) string {
	for _, o := range s.outages {
		if slices.Contains(programs, o.what) && o.from.Before(to) && o.to.After(from) {
			return fmt.Sprintf("%s was %v for %v meanwhile", o.what, o.signal, o.to.Sub(o.from).Round(100*time.Millisecond))
		}
	}
	return ""
}

func (s *soak) near(pod *node.Pod) string {
	var near []string
	for _, o := range s.outages {
		if from := o.from.Sub(pod.Zero()); from.Abs() < 20*second {
			near = append(near, fmt.Sprintf("%s %v %.2fs to %.2fs", o.what, o.signal, from.Seconds(), o.to.Sub(pod.Zero()).Seconds()))
		}
	}
	return strings.Join(near, ", ")
}

// leaked counts the containers that outlast the kubelet's garbage collector.
func (s *soak) leaked() (count int) {
	r := &run{T: s.T, node: s.node}
	err := node.Await(3*time.Minute, "the node to be empty", func() error {
		time.Sleep(2 * second)
		status, err := s.node.Status()
		if count = len(strings.Fields(r.crictl("ps", "-a", "-q"))); count > 0 || len(status.Ending) > 0 {
			return fmt.Errorf("%d containers are left, and %d pods are ending", count, len(status.Ending))
		}
		return err
	})
	if err != nil {
		s.Error(err)
	}
	return count
}

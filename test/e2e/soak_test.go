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

	"github.com/crishim/crishim/internal/grace"
	"github.com/crishim/crishim/test/node"
)

var (
	lifecycles = flag.Int("lifecycles", 300, "how many pods the soak runs")
	faults     = flag.Int("faults", 100, "how many kills and restarts it makes")
	soakSeed   = flag.Uint64("seed", 1, "the seed of its choices")
)

const (
	soakGrace = 10 * second
	// cordonAfter is how long a SIGTERM of crishim waits for a quiet moment before
	// the soak makes one, as an operator would.
	cordonAfter = 10 * second
)

// outage is a time in which one of the node's programs was away.
type outage struct {
	what     string
	signal   syscall.Signal
	from, to time.Time
}

type soak struct {
	*testing.T
	node  *node.Node
	begun atomic.Int64
	// cordon keeps pods from being created and deleted while it is locked.
	cordon  sync.RWMutex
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
	for _, kind := range []string{"killed early", "killed late", "stopped out of order", "hook cut short", "restarted", "leaked"} {
		t.Logf("%-21s %d by crishim, %d otherwise", kind+":", counts[kind][0], counts[kind][1])
	}
	sigkills := 0
	for _, o := range s.outages {
		if o.isSigkillOfCrishim() {
			sigkills++
		}
	}
	// Ten pods at a time have a start in flight at about one moment in four.
	cut := counts[startCutOff][1]
	if t.Logf("starts cut off by %d SIGKILLs of crishim: %d", sigkills, cut); cut > sigkills {
		t.Error("SIGKILLs of crishim restart more containers than were starting")
	}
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
		restart := func() {
			if err := service.Restart(o.signal, time.Duration(random.Int64N(int64(second/2)))); err != nil {
				s.Error(err)
			}
		}
		if what == "crishim" && o.signal == syscall.SIGTERM {
			s.failsNoCall(restart)
		} else {
			restart()
		}
		if what == "kubelet" { // which exits if the runtime is away while it starts
			time.Sleep(2 * second)
		}
		o.to = time.Now()
		s.outages = append(s.outages, o)
	}
}

// failsNoCall checks an orderly restart of crishim.
func (s *soak) failsNoCall(restart func()) {
	failed, done := watchCalls(s.node), make(chan struct{})
	defer time.AfterFunc(cordonAfter, func() {
		s.cordon.Lock()
		defer s.cordon.Unlock()
		<-done
	}).Stop()
	began := time.Now()
	restart()
	close(done)
	s.Logf("a SIGTERM of crishim was pending for %v", time.Since(began).Round(100*time.Millisecond))
	if calls := failed(); calls != nil {
		s.Errorf("a SIGTERM of crishim failed calls: %q", calls)
	}
}

func (s *soak) awaitUncordoned() {
	s.cordon.RLock()
	defer s.cordon.RUnlock()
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
	s.awaitUncordoned()
	pod, err := s.node.Create(node.PodSpec{
		Name: fmt.Sprint("soak-", i), Grace: int64(soakGrace / second), Containers: containers{app, {Name: "istio-proxy"}},
		// With its default reserve, the sidecar would rightly be let go before most apps are done.
		Annotations: map[string]string{"crishim.io/reserve": "istio-proxy=2s"},
	})
	if err != nil {
		s.Error(err)
		return nil
	}
	defer pod.Close()
	if err := pod.AwaitStart(); err != nil {
		s.Errorf("%s: %v", pod.Spec.Name, err)
	}
	time.Sleep(time.Duration(random.Int64N(int64(2 * second))))
	s.awaitUncordoned()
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
		due := deadline.Add(4*second + late)
		if term := first(c.Name, node.Term); c.Name == "istio-proxy" { // it is held, and has its grace from its release
			due = grace.Latest(due, term.Add(soakGrace+late))
		}
		if died.After(due) {
			found = append(found, finding{c.Name, "killed late", s.runtimeAwayUntil(due, died)})
		}
		if hookCutShort(pod, c.Name) && first(c.Name, node.Term).Before(deadline.Add(-2*second)) {
			found = append(found, finding{c.Name, "hook cut short", ""})
		}
		found = append(found, s.restarts(pod, c.Name)...)
	}
	if term := first("istio-proxy", node.Term); !term.IsZero() && term.Before(first("app", node.Died)) && term.Before(deadline.Add(-2*second)) {
		found = append(found, finding{"istio-proxy", "stopped out of order", ""})
	}
	return found
}

// startCutOff is counted apart: containerd undoes a start whose connection
// closes, as it loses one to its own SIGKILL.
const startCutOff = "restarted at its start"

func (o outage) isSigkillOfCrishim() bool { return o.what == "crishim" && o.signal == syscall.SIGKILL }

// restarts has a finding for each time that a container started again. A fault
// explains only one, and only if it came while the run before was starting.
func (s *soak) restarts(pod *node.Pod, container string) (found []finding) {
	unused, starts := slices.Clone(s.outages), pod.Starts(container)
	for _, start := range starts[:max(len(starts)-1, 0)] {
		f := finding{container, "restarted", ""}
		i := slices.IndexFunc(unused, func(o outage) bool {
			if o.what == "crishim" {
				return o.signal == syscall.SIGKILL && o.from.Sub(start).Abs() < second
			}
			// A start that is cut off goes on for a while, and its process may run meanwhile.
			return start.After(o.from.Add(-second)) && start.Before(o.to)
		})
		if i >= 0 {
			if f.cause = fmt.Sprintf("%s was %v during its start", unused[i].what, unused[i].signal); unused[i].isSigkillOfCrishim() {
				f.kind = startCutOff
			}
			unused = slices.Delete(unused, i, i+1)
		}
		found = append(found, f)
	}
	return found
}

// runtimeAwayUntil excuses a late death only if containerd was away when it was
// due, and it came as soon as containerd was back.
func (s *soak) runtimeAwayUntil(due, died time.Time) (cause string) {
	for _, o := range s.outages {
		if back := o.to.Add(late); o.what == "containerd" && o.from.Before(due) && back.After(due) {
			due, cause = back, fmt.Sprintf("containerd was %v, and away until %v before", o.signal, died.Sub(o.to).Round(100*time.Millisecond))
		}
	}
	if died.After(due) {
		return ""
	}
	return cause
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

package rollout

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/types"
)

// fleet has a State go through a rollout. make fleet has the same on real nodes.
type fleet struct {
	State
	nodes []node
	now   time.Time
	// tried counts the turns that were given.
	tried, made int
}

var limits = Limits{AtOnce: 2, MaxFailures: 3}

func newFleet(size int) *fleet {
	f := &fleet{State: State{Records: map[types.UID]Record{}}, now: time.Unix(1e9, 0)}
	for range size {
		f.add(false)
	}
	return f
}

func (f *fleet) add(fresh bool) {
	f.made++
	name := fmt.Sprintf("node-%03d", f.made)
	f.nodes = append(f.nodes, node{uid: types.UID(name), name: name, wanted: true, ready: true, fresh: fresh})
}

// run has each node that gets a turn do something, for an hour. One whose name that empties is deleted, and replaced.
func (f *fleet) run(t *testing.T, install func(*node)) {
	for range 360 {
		f.now = f.now.Add(10 * time.Second)
		f.advance(f.nodes, limits, f.now)
		changing, before := 0, len(f.nodes)
		for i := range f.nodes {
			n := &f.nodes[i]
			r := f.Records[n.uid]
			if r.Phase == Changing && !r.New {
				changing++
			}
			if n.marked = n.marked || f.installed(*n); r.Phase == Changing && r.Since.Equal(f.now) {
				f.tried++
				install(n)
			} else if r.Phase == Refused {
				n.result = ""
			}
		}
		if changing > limits.AtOnce {
			t.Fatalf("%d nodes change at once", changing)
		}
		f.nodes = slices.DeleteFunc(f.nodes, func(n node) bool { return n.output == "repair me" && f.Records[n.uid].bad() })
		for len(f.nodes) < before {
			f.add(true)
		}
	}
}

func TestAGoodReleaseReachesEachNodeOnce(t *testing.T) {
	f := newFleet(50)
	if f.run(t, func(n *node) { n.result = Done }); f.tried != 50 || len(f.Records) > 0 || f.Stopped != "" {
		t.Errorf("after %d turns: %+v", f.tried, f.State)
	}
}

func TestABadReleaseStops(t *testing.T) {
	for name, install := range map[string]func(*node){
		"the installer fails":            func(n *node) { n.result = Failed },
		"the node goes down":             func(n *node) { n.ready = false },
		"the node goes down afterwards":  func(n *node) { n.result, n.ready = Done, false },
		"it changes over to a relay":     func(n *node) { n.result, n.relay = Done, true },
		"node repair replaces each node": func(n *node) { n.result, n.output = Failed, "repair me" },
	} {
		// Each new node goes at once while the rollout runs, and a node shows its fault one step after its installer is done.
		f := newFleet(50)
		if f.run(t, install); f.Stopped == "" || f.tried > 2*(limits.AtOnce+limits.MaxFailures) {
			t.Errorf("where %s, %d nodes were tried: %q", name, f.tried, f.Stopped)
		}
		stoppedAt := f.tried
		if f.run(t, install); f.tried != stoppedAt {
			t.Errorf("where %s, it went on from %d to %d nodes", name, stoppedAt, f.tried)
		}
	}
	f := newFleet(50)
	if f.run(t, func(n *node) { n.result = Failed }); f.tried != limits.AtOnce+limits.MaxFailures {
		t.Errorf("%d installers failed", f.tried)
	}
}

func TestNodesThatRefuseHoldUpNoOther(t *testing.T) {
	f := newFleet(30)
	f.run(t, func(n *node) { n.result = map[bool]Phase{true: Refused, false: Done}[n.name <= "node-010"] })
	if waiting := f.progress(f.nodes).Nodes; len(waiting) != 10 || f.Stopped != "" || f.tried < 40 {
		t.Errorf("after %d turns: %v", f.tried, waiting)
	}
}

func TestALateRelayCountsUntilItIsMended(t *testing.T) {
	f, good := newFleet(20), func(n *node) { n.result = Done }
	f.run(t, good)
	for i := range 5 {
		f.nodes[i].relay = true
	}
	f.nodes[10].marked = false // it has rebooted
	f.add(true)
	if f.run(t, good); f.Stopped == "" || f.installed(f.nodes[10]) || !f.installed(f.nodes[20]) {
		t.Errorf("only the new node should go on: %+v", f.State)
	}
	f.nodes[0].relay = false
	if f.run(t, good); f.Stopped != "" || !f.installed(f.nodes[10]) {
		t.Errorf("it should go on: %+v", f.State)
	}
}

func TestANodeThatIsScaledAwayIsNoFailure(t *testing.T) {
	f := newFleet(20)
	if f.run(t, func(n *node) { n.result, n.leaving, n.ready = Done, true, false }); f.tried != 20 || f.Stopped != "" {
		t.Errorf("after %d turns: %q", f.tried, f.Stopped)
	}
}

func TestNodeRepairDoesNotFeedAReleaseThatHasSomeGoodNodes(t *testing.T) {
	f := newFleet(50)
	install := func(n *node) {
		if n.result = Done; n.name > "node-010" {
			n.result, n.output = Failed, "repair me"
		}
	}
	f.run(t, install)
	stoppedAt := f.tried
	if f.run(t, install); f.tried != stoppedAt || f.tried > 40 {
		t.Errorf("it went on from %d to %d nodes", stoppedAt, f.tried)
	}
}

func TestNodesThatAreLostOverTimeLetAClusterGrow(t *testing.T) {
	f := newFleet(10)
	f.run(t, func(n *node) { n.result = Done })
	for range 30 {
		f.add(true)
		lost := f.nodes[10].uid // and the node that replaces it does well
		f.run(t, func(n *node) {
			if n.result = Done; n.uid == lost {
				n.result, n.output = Failed, "repair me"
			}
		})
		if last := f.nodes[len(f.nodes)-1]; !f.installed(last) {
			t.Fatalf("%s is not installed: %+v", last.name, f.State)
		}
		f.nodes = f.nodes[:10]
	}
}

func TestANodeThatRebootsOnProbationIsInstalledAgain(t *testing.T) {
	f := newFleet(1)
	n := &f.nodes[0]
	for _, step := range []func(){
		func() {}, func() { n.result = Done }, func() { n.result, n.marked = "", true },
		func() { n.ready = false }, func() { n.ready, n.marked = true, false },
	} {
		step()
		f.advance(f.nodes, limits, f.now)
	}
	if r := f.Records[n.uid]; r.Phase != Changing {
		t.Errorf("it may have lost its files, and is %s", r.Phase)
	}
}

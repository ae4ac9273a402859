// Package rollout paces the installer over a release's nodes, and stops a release that harms them.
//
// The installer is a DaemonSet that selects only the nodes with TurnLabel. So the
// controller decides where it runs and when, and has no say in what it runs.
package rollout

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"
)

const (
	// turnLimit is well over what an install and its rollback take. A node that takes longer may be down, perhaps by crishim's fault.
	turnLimit = 10 * time.Minute
	// probation is how long after its change a node that stops being Ready counts against the release.
	probation = 10 * time.Minute
	// offShowsWithin is how soon after a node stops being Ready its cloud says that it is off. One that is turned off later may be under repair.
	offShowsWithin = time.Minute
	// retryAfter is the pause before a node whose installer refused gets another turn.
	retryAfter = 2 * time.Minute
)

// Phase is how far a node is.
type Phase string

// The phases. A node that has no record is waiting, or was done long ago.
const (
	Changing Phase = "changing" // its installer runs
	Refused  Phase = "refused"  // its installer changed nothing
	Failed   Phase = "failed"   // its installer failed, and its pod stays to show why
	Done     Phase = "done"     // it is on probation
	Faulty   Phase = "faulty"   // its installer did well, and then the node did not
)

// Record is what has become of one node.
type Record struct {
	Node   string    `json:"node"`
	Phase  Phase     `json:"phase"`
	Since  time.Time `json:"since"`
	Reason string    `json:"reason,omitempty"`
	// New says that it took no turn, and Gone that its Node has been deleted.
	New  bool `json:"new,omitempty"`
	Gone bool `json:"gone,omitempty"`
	// Marked says that the Node has been seen with its annotation. If it loses that, it is due again.
	Marked bool `json:"marked,omitempty"`
}

func (r Record) bad() bool { return r.Phase == Failed || r.Phase == Faulty }

// State is the rollout of one revision. It is kept in a ConfigMap, and so outlasts the controller and the nodes.
type State struct {
	Revision string `json:"revision"`
	// Records go by UID, since a repaired node may have the name of the one that failed.
	Records map[types.UID]Record `json:"records"`
	// Lost counts the failures of deleted nodes that Records had no room for, since a node last came through its probation.
	Lost int `json:"lost,omitempty"`
	// Stopped says why no further node gets a turn.
	Stopped string `json:"stopped,omitempty"`
}

// node is what the cluster shows of one.
type node struct {
	uid  types.UID
	name string
	// wanted says that it has the release's pod of this revision, and marked that it has been given this revision since it booted.
	wanted, marked bool
	// fresh says that it has just joined, so that waiting would only give it more pods for the kubelet's restart to disturb.
	fresh bool
	ready bool
	// leaving says that someone is taking it out of service, and removed that it is about to be deleted too.
	leaving, removed bool
	// off says that its machine is shut down, which no release does.
	off   bool
	relay bool
	// result is Done, Refused or Failed once its installer has ended, and output is the end of what that printed.
	result Phase
	output string
}

// Limits pace a rollout.
type Limits struct {
	// AtOnce nodes change at a time. Each failure beyond MaxFailures takes up one of those turns.
	AtOnce, MaxFailures int
}

// advance brings the records up to date with the nodes, and gives out the turns that are free.
func (s *State) advance(nodes []node, limits Limits, now time.Time) {
	present := map[types.UID]bool{}
	for _, n := range nodes {
		if present[n.uid] = true; n.marked && n.relay && s.Records[n.uid].Phase == "" {
			s.Records[n.uid] = Record{Node: n.name, Phase: Done}
		}
		if r, known := s.Records[n.uid]; known {
			if s.Records[n.uid] = r.next(n, now); s.Records[n.uid].Phase == "" {
				delete(s.Records, n.uid)
				if r.Phase == Done && n.marked && !n.off {
					s.Lost = 0
				}
			}
		}
	}
	s.forgetGone(present, limits.MaxFailures+limits.AtOnce, now)
	s.giveTurns(nodes, limits, now)
}

// next returns the zero Record for one that is no longer needed.
func (r Record) next(n node, now time.Time) Record {
	become := func(phase Phase, reason string) Record {
		if phase != r.Phase {
			r.Since = now
		}
		r.Phase, r.Reason = phase, reason
		return r
	}
	installing := r.Phase == Changing || r.Phase == Failed
	switch {
	case installing && n.result != "":
		return become(n.result, n.output)
	case r.Phase == Changing && now.Sub(r.Since) >= turnLimit:
		return become(Failed, "its installer has not finished")
	case r.Phase == Refused && !n.wanted:
		return Record{}
	case installing || r.Phase == Refused:
		return r
	case n.relay:
		return become(Faulty, "crishim runs only as a plain relay")
	case n.off && (r.Phase == Done || now.Sub(r.Since) < offShowsWithin):
		return Record{}
	case !n.ready && (r.Phase == Faulty || !n.leaving):
		return become(Faulty, "the node stopped being Ready after its change")
	case r.Phase == Done && now.Sub(r.Since) >= probation, r.Marked && !n.marked:
		return Record{}
	}
	r.Marked = n.marked
	return become(Done, "")
}

// forgetGone keeps the failures of deleted nodes, up to as many as stop a rollout, and counts the rest. So node repair does not make a bad release go on.
func (s *State) forgetGone(present map[types.UID]bool, keep int, now time.Time) {
	for _, uid := range slices.Sorted(maps.Keys(s.Records)) {
		r := s.Records[uid]
		if present[uid] {
			continue
		}
		if r.Gone = true; r.Phase == Changing {
			r.Phase, r.Since, r.Reason = Failed, now, "the node was deleted while it changed"
		}
		switch s.Records[uid] = r; {
		case !r.bad():
			delete(s.Records, uid)
		case keep == 0:
			delete(s.Records, uid)
			s.Lost++
		default:
			keep--
		}
	}
}

func (s *State) giveTurns(nodes []node, limits Limits, now time.Time) {
	var failed []string
	changing, well := 0, 0
	for _, r := range s.Records {
		if r.bad() {
			failed = append(failed, r.Node)
		} else if r.Phase == Changing && !r.New {
			changing++
		}
	}
	var waiting []node
	for _, n := range nodes {
		switch r, known := s.Records[n.uid]; {
		case s.installed(n):
			well++
		case n.removed || n.off: // to lose it in its turn would count as a failure
		case n.wanted && (n.ready || n.fresh) && (!known || (r.Phase == Refused && now.Sub(r.Since) >= retryAfter)):
			waiting = append(waiting, n)
		}
	}
	turns := limits.AtOnce - max(len(failed)-limits.MaxFailures, 0)
	if s.Stopped = ""; turns <= 0 {
		slices.Sort(failed)
		s.Stopped = fmt.Sprintf("%d nodes have failed, such as %s", len(failed)+s.Lost, strings.Join(failed[:min(len(failed), 5)], ", "))
	}
	slices.SortFunc(waiting, func(a, b node) int { // those that have refused go last
		return cmp.Or(s.Records[a.uid].Since.Compare(s.Records[b.uid].Since), cmp.Compare(a.name, b.name))
	})
	for _, n := range waiting {
		// A few failures among many good nodes must not keep a cluster from growing.
		switch {
		case n.fresh && (turns > 0 || well > len(failed)+s.Lost):
			s.Records[n.uid] = Record{Node: n.name, Phase: Changing, Since: now, New: true}
		case changing < turns:
			s.Records[n.uid] = Record{Node: n.name, Phase: Changing, Since: now}
			changing++
		}
	}
}

// installed reports whether a node has the revision, and is well.
func (s *State) installed(n node) bool {
	r, known := s.Records[n.uid]
	return r.Phase == Done || (n.marked && !known)
}

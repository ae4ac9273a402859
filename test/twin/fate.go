// Package twin ends the same pods on two real nodes, with and without crishim,
// and judges each pod by what its containers report. The judging is pure. The
// nodes and the pods are in the tests, under the build tag e2e.
package twin

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"
)

// Fate is all that went wrong when one pod ended on one node, by a description
// such as "app is killed". A pod that ended well has an empty one.
type Fate map[string]Harm

// Harm is something that happened Count times, or something that lasted.
type Harm struct {
	Count int
	// Lasted must differ between the nodes by more than Slack, which is the noise in it.
	Lasted, Slack time.Duration
	// Ended, if set, is when it was over, counted from the start of the pod's end.
	// A wait that is longer only because it began sooner is no loss.
	Ended time.Duration
	// At is when each of some requests that failed was sent, counted from the start of the pod's end.
	At []time.Duration
}

// only counts the requests that failed here, and at a time when none did on the other node.
func (h Harm) only(other Harm) (count int) {
	for _, at := range h.At {
		if !slices.ContainsFunc(other.At, func(otherAt time.Duration) bool { return (at - otherAt).Abs() <= requestSlack }) {
			count++
		}
	}
	return count
}

func (h Harm) exceeds(other Harm) bool {
	if h.At != nil {
		return h.only(other) > 0
	}
	if h.Slack == 0 {
		return h.Count > other.Count
	}
	return h.Lasted-other.Lasted > h.Slack && (h.Ended == 0 || h.Ended-other.Ended > h.Slack)
}

// Verdict says what crishim did to a pod.
type Verdict string

// The verdicts. One loss makes a pod worse, whatever it gained.
const (
	Better Verdict = "better"
	Same   Verdict = "same"
	Worse  Verdict = "worse"
)

// Compare judges a pod's fate with crishim against its fate without. It
// returns the losses of a pod that is worse, and the gains of one that is better.
func Compare(without, with Fate) (Verdict, []string) {
	if losses := excess(with, without); losses != nil {
		return Worse, losses
	}
	if gains := excess(without, with); gains != nil {
		return Better, gains
	}
	return Same, nil
}

// Align is for pods that are copies of each other. The kubelet takes them in a
// random order, so the first on one node is no closer to the first on the other
// than to the last. It deals out the harms of the fates without crishim anew, so
// that in each harm the worst pod is compared with the worst, and so on down.
func Align(without, with []Fate) []Fate {
	aligned, harms := make([]Fate, len(with)), Fate{}
	for i := range aligned {
		aligned[i] = Fate{}
		maps.Copy(harms, without[i])
	}
	for what := range harms {
		from, to := ranked(without, what), ranked(with, what)
		for rank := range from {
			aligned[to[rank]][what] = without[from[rank]][what]
		}
	}
	return aligned
}

// ranked returns the indexes of fates, from the least of one harm to the most.
func ranked(fates []Fate, what string) []int {
	indexes := make([]int, len(fates))
	for i := range indexes {
		indexes[i] = i
	}
	slices.SortStableFunc(indexes, func(i, j int) int {
		a, b := fates[i][what], fates[j][what]
		return cmp.Or(cmp.Compare(a.Count, b.Count), cmp.Compare(a.Lasted, b.Lasted))
	})
	return indexes
}

// excess describes the harms that a has more of than b.
func excess(a, b Fate) (descriptions []string) {
	for _, what := range slices.Sorted(maps.Keys(a)) {
		switch harm := a[what]; {
		case !harm.exceeds(b[what]):
		case harm.At != nil:
			descriptions = append(descriptions, fmt.Sprintf("%s (%d that do not on the other node)", what, harm.only(b[what])))
		case harm.Slack > 0:
			descriptions = append(descriptions, fmt.Sprintf("%s (%.1f s against %.1f)", what, harm.Lasted.Seconds(), b[what].Lasted.Seconds()))
		default:
			descriptions = append(descriptions, what)
		}
	}
	return descriptions
}

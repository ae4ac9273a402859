package fleet

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/crishim/crishim/internal/api"
)

// Place returns the object to write for an ending, given those that its workload has. It is
// nil if the ending is kept already, or the others have a better claim.
//
// A workload has PerWorkload names, and an ending takes over the object of another. So no
// number of releases can store more, and none has to delete.
func Place(e api.Ending, kept []api.PodEnding) *api.PodEnding {
	for _, old := range kept {
		switch covers := e.Stamp().Covers(old.Ending.Stamp()); {
		case covers && Digest(e) != Digest(old.Ending):
			return newPodEnding(e, old.Name, old.ResourceVersion)
		case covers, old.Ending.Stamp().Covers(e.Stamp()):
			return nil
		}
	}
	if !WorthKeeping(e) {
		return nil
	}
	for i := range PerWorkload {
		name := fmt.Sprintf("%s-%d", stem(e.Workload), i)
		if !slices.ContainsFunc(kept, func(old api.PodEnding) bool { return old.Name == name }) {
			return newPodEnding(e, name, "")
		}
	}
	if out := leastMissed(append([]api.PodEnding{*newPodEnding(e, "", "")}, kept...)); out.Name != "" {
		return newPodEnding(e, out.Name, out.ResourceVersion)
	}
	return nil
}

// leastMissed is the oldest of those with the commonest problem, so that one rollout does not push out
// last night's rare death. Endings with no problem go first, but for the last of them, which loses only a tie.
func leastMissed(all []api.PodEnding) api.PodEnding {
	weight := map[string]float64{}
	for _, object := range all {
		weight[object.Problem]++
	}
	if weight[noProblem] += 0.5; weight[noProblem] > 2 {
		weight[noProblem] = float64(len(all))
	}
	return slices.MinFunc(all, func(a, b api.PodEnding) int {
		return cmp.Or(cmp.Compare(weight[b.Problem], weight[a.Problem]), a.Ending.End.Compare(b.Ending.End))
	})
}

package advice

import (
	"maps"
	"slices"
	"testing"

	"github.com/crishim/crishim/internal/diagnose"
	"github.com/crishim/crishim/test/node"
)

// trial is how one piece of advice is earned, and followed.
type trial struct {
	// pod has a grace of 30 s unless it sets one.
	pod node.PodSpec
	// provoke earns the advice. It is done to every pod of the trial, and is a delete by default.
	provoke step
	// looks checks, for advice that says where to look, that the answer is there.
	looks step
	// ways has each change that the advice offers. The advice's own patch, if it has one, is one more.
	ways []way
	// mend takes the place of ways for advice that frees the pod which earned it.
	mend step
	// withPatch is a change that the advice takes for granted beside its patch.
	withPatch change
	// patchLeadsTo names the advice that follows the patch, where that only gets the evidence.
	patchLeadsTo string
	// leaves has the kinds of finding that may remain. With none, the ending must be clean.
	leaves []string
	// restarts is how often a container may still start again.
	restarts int
	// alone, if set, gives each pod of the trial a node of its own, and prepares that.
	alone step
}

// step is something that is done to a pod, or to its node.
type step func(*run)

// way is one way to follow advice.
type way struct {
	name   string
	change func(*node.PodSpec)
	patch  []byte
	// provoke and alone, if set, take the place of the trial's.
	provoke, alone step
	// unreported says that a container then exits without reporting that it has finished.
	unreported bool
}

// trials is by the name of the advice.
func trials() map[string]trial {
	all := map[string]trial{}
	for _, table := range []map[string]trial{stopTrials, signalTrials, hookTrials, orderTrials, deathTrials, podTrials, nodeTrials} {
		maps.Copy(all, table)
	}
	return all
}

func TestEveryPieceOfAdviceHasATrial(t *testing.T) {
	all, names := trials(), diagnose.AdviceNames()
	for _, name := range names {
		if _, ok := all[name]; !ok {
			t.Errorf("the advice %q has no trial: add one to a table in test/advice, and run make advice ARGS='-advice %[1]s'", name)
		}
	}
	for name := range all {
		if !slices.Contains(names, name) {
			t.Errorf("there is a trial of %q, and no such advice", name)
		}
	}
}

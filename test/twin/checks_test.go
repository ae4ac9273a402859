//go:build e2e && linux

package twin

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/crishim/crishim/internal/daemon"
	"github.com/crishim/crishim/test/node"
)

// judge gives each pod of a wave its verdict, and prints it.
func judge(t *testing.T, pairs []*pair) {
	compare(pairs)
	shown := map[string]int{} // evidence, by case
	for _, p := range pairs {
		line := fmt.Sprintf("  %-6s  %-9s %s", cmp.Or(p.verdict, "ERROR"), p.pod.Name, p.name)
		if p.predicted != "" {
			line += " [predicted: " + p.predicted + "]"
		}
		if p.why != nil {
			line += map[Verdict]string{Better: ": without crishim, ", Worse: ": with crishim, "}[p.verdict] + strings.Join(p.why, "; ")
		}
		if fmt.Println(line); p.err != nil {
			t.Errorf("%s has no verdict: %v", p.pod.Name, p.err)
		} else if *verbose || (p.verdict == Worse && !p.traded && shown[p.name] < 3) {
			shown[p.name]++
			fmt.Print(p.evidence)
		}
	}
}

func compare(pairs []*pair) {
	byCase := map[string][]*pair{}
	for _, p := range pairs {
		if p.err == nil {
			byCase[p.name] = append(byCase[p.name], p)
		}
	}
	for _, copies := range byCase {
		var without, with []Fate
		for _, p := range copies {
			without, with = append(without, p.without.fate), append(with, p.with.fate)
		}
		for i, fate := range Align(without, with) {
			copies[i].verdict, copies[i].why = Compare(fate, with[i])
		}
	}
}

func checkVerdicts(t *testing.T, pairs []*pair) {
	counts, traded := map[Verdict]int{}, 0
	for _, p := range pairs {
		switch {
		case p.traded && p.verdict == Worse:
			traded++
			continue
		case p.traded:
			t.Errorf("%s must end worse, as it asks to:\n%s", p.name, p.evidence)
		}
		counts[p.verdict]++
	}
	fmt.Printf("\n%d pods: %d better, %d the same, %d worse, and %d worse by a trade that it asked for\n",
		len(pairs), counts[Better], counts[Same], counts[Worse], traded)
	if counts[Worse] > 0 {
		t.Errorf("%d pods end worse with crishim; each has a line above", counts[Worse])
	}
}

// unshown has the rules that no pod here can show, and why.
var unshown = map[string]string{
	"before-kill":     "it gathers evidence of an ending, and improves none",
	"overtime":        "it gives back the time of a hold, which a node without crishim never takes",
	"remove-once":     "a container cannot report its removal; see the count of removal errors above",
	"stale-status":    "its race cannot be provoked on a real node",
	"poststart-guard": "it undoes what a crash of crishim does, which a node without crishim is spared",
}

// checkRules wants each case that names a rule to have a pod that the rule made
// better. In a whole run it wants that of every rule.
func checkRules(t *testing.T, pairs []*pair, whole bool) {
	helped, byRule := map[string]bool{}, map[string]int{}
	for _, p := range pairs {
		if p.verdict == Better && p.onRecord {
			helped[p.name] = true
			byRule[p.rule]++
		}
	}
	for _, p := range pairs {
		if p.rule != "" && !helped[p.name] && (p.shows == nil || p.shows(p.with.node.Versions)) {
			helped[p.name] = true // one error for all copies
			t.Errorf("%s does not make this better: %s\n%s", p.rule, p.name, p.evidence)
		}
	}
	fmt.Println("\nPods made better, of those that are there for one rule:")
	for _, rule := range daemon.RuleNames() {
		switch {
		case byRule[rule] > 0:
			fmt.Printf("  %-20s %d\n", rule, byRule[rule])
		case whole && unshown[rule] != "":
			fmt.Printf("  %-20s not shown: %s\n", rule, unshown[rule])
		case whole:
			t.Errorf("%s made no pod better on %v", rule, node.Pairs())
		}
	}
}

var removalError = regexp.MustCompile(`level=error msg="ContainerStatus for .*not found`)

// checkRemovals shows remove-once for a whole node, since the kubelet repeats
// the removals of only some pods, and nobody can say of which.
func checkRemovals(t *testing.T, without, with *node.Node) {
	count := func(n *node.Node) int { return len(removalError.FindAllString(n.Read("containerd.log"), -1)) }
	before, after := count(without), count(with)
	fmt.Printf("\nRemoval errors in containerd's log: %d without crishim, %d with it\n", before, after)
	if after >= before {
		t.Error("remove-once does not lower the errors")
	}
}

// checkPredictions wants no pod that was called safe to end worse.
func checkPredictions(t *testing.T, pairs []*pair) {
	counts, safe := map[string]map[Verdict]int{}, 0
	for _, p := range pairs {
		if counts[p.predicted] == nil {
			counts[p.predicted] = map[Verdict]int{}
		}
		counts[p.predicted][p.verdict]++
		calledSafe := p.predicted == "would-gain" || p.predicted == "no-change"
		if calledSafe {
			safe++
		}
		if (calledSafe && p.verdict == Worse) || (p.traded && p.predicted != "would-be-worse") {
			t.Errorf("report predicts %s for a pod that ends %s: %s (%s)", p.predicted, p.verdict, p.name, p.pod.Name)
		}
	}
	fmt.Printf("\n%-22s %6s %6s %6s\n", "report predicted", Better, Same, Worse)
	for _, predicted := range slices.Sorted(maps.Keys(counts)) {
		fmt.Printf("  %-20s %6d %6d %6d\n", predicted, counts[predicted][Better], counts[predicted][Same], counts[predicted][Worse])
	}
	if 2*safe < len(pairs) && *only == "" {
		t.Errorf("report calls only %d of %d pods safe, so the check says little", safe, len(pairs))
	}
}

//go:build e2e && linux

package twin

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/crishim/crishim/test/node"
	"github.com/crishim/crishim/test/programs"
)

var (
	quick   = flag.Bool("quick", false, "run only the part that CI runs")
	only    = flag.String("pods", "", "run only the pods whose wave, description or rule matches this regular expression")
	observe = flag.Bool("observe", false, `give the node "without" a crishim that observes, and check what its report predicts`)
	atOnce  = flag.Int("at-once", 10, "how many pods live at a time, in the waves that do not end all at once; lower it on a busy machine")
	verbose = flag.Bool("evidence", false, "print the reports and records of every pod, not only of those that end worse")
	binary  = flag.String("crishim", "", "the absolute path of a crishim to try in place of the checkout's")
)

// TestTwin runs every pod on the first of $CRISHIM_NODES. The other kubelets
// get the pods whose rule has nothing to mend on the first.
func TestTwin(t *testing.T) {
	must(t, node.Possible())
	tools, err := node.Fetch(os.Stderr, "node", "programs")
	must(t, err)
	filter, err := regexp.Compile(*only)
	must(t, err)

	if *atOnce < 1 {
		t.Fatal("-at-once must be 1 or more")
	}

	whole := !*quick && *only == ""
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
					pairs = append(pairs, w.run(t, without, with, len(pairs))...)
				}
				if whole && i == 0 {
					checkRemovals(t, without.Node, with.Node)
				}
			})
		}
	}
	if len(pairs) == 0 {
		t.Fatal("no pod ran")
	}
	checkVerdicts(t, pairs)
	checkRules(t, pairs, whole)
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

// side is one of the two nodes.
type side struct {
	*node.Node
	neighbour *node.Neighbour
}

// capped is the namespace of a pod that must end worse.
const capped = "\ngrace: {namespaces: {capped: 3s}}"

func startNodes(t *testing.T, tools node.Tools, versions node.Versions) (without, with side) {
	start := func(s *side, name string, options node.Options) func() error {
		return func() (err error) {
			options.Name, options.Versions, options.Binary, options.Watch = "twin-"+name+"-"+versions.Kubelet, versions, *binary, true
			if s.Node, err = node.Start(tools, options); err != nil {
				return err
			}
			t.Cleanup(func() {
				if s.Close(); strings.Contains(s.Read("crishim.log"), "panic") {
					t.Errorf("crishim panicked: see %s", s.Dir)
				}
			})
			s.neighbour, err = s.AddNeighbour()
			return errors.Join(err, programs.Install(s.Node))
		}
	}
	must(t, together(
		start(&without, "without", node.Options{Crishim: *observe, Config: "mode: observe" + capped}),
		start(&with, "with", node.Options{Crishim: true, Config: "mode: enforce" + capped})))
	fmt.Printf("kubelet %s, containerd %s; the logs are in %s and %s\n", versions.Kubelet, versions.Containerd, without.Dir, with.Dir)
	return without, with
}

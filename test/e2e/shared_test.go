//go:build e2e && linux

package e2e

import (
	"flag"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/crishim/crishim/test/node"
)

var only = flag.String("scenarios", "", "run only the shared scenarios that match this regular expression")

// scenario is one that leaves its node alone, and so can share it.
type scenario struct {
	name string
	// rule must be on record for the pod when crishim runs.
	rule       string
	needsWatch bool
	// since is the oldest minor version of the kubelet that has the pod's features.
	since int
	pod   node.PodSpec
	check func(*run)
}

type containers = []node.Container

const sharedConfig = "grace: {namespaces: {capped: 4s}}"

func TestScenarios(t *testing.T) {
	all := slices.Concat(removalScenarios(), orderScenarios, harmScenarios, graceScenarios, deadlineScenarios, sidecarScenarios, statusScenarios, startScenarios, currentScenarios)
	for _, versions := range node.Pairs() {
		for name, options := range map[string]node.Options{
			"stock":    {},
			"no-watch": {Crishim: true},
			"crishim":  {Crishim: true, Watch: true},
		} {
			options.Name, options.Versions, options.Config = name+"-"+versions.Kubelet, versions, sharedConfig
			t.Run(versions.Kubelet+"/"+name, func(t *testing.T) { share(t, startNode(t, options), all) })
		}
	}
}

// share starts every pod before it ends any, so that the starts add no noise to the times.
func share(t *testing.T, n *node.Node, all []scenario) {
	all = slices.DeleteFunc(slices.Clone(all), func(s scenario) bool {
		return (s.needsWatch && n.Crishim && !n.Watch) || !kubeletAtLeast(n, s.since) || !regexp.MustCompile(*only).MatchString(s.name)
	})
	pods := make([]*node.Pod, len(all))
	for i, s := range all {
		if s.pod.Name = strings.ToLower(s.name); s.pod.Containers != nil {
			pods[i] = create(t, n, s.pod)
		}
	}
	for _, pod := range pods {
		if pod != nil {
			must(t, pod.AwaitStart())
		}
	}
	for i, s := range all {
		t.Run(s.name, func(t *testing.T) {
			t.Parallel()
			r := &run{T: t, node: n, stock: !n.Crishim}
			if pods[i] != nil {
				r = newRun(t, n, pods[i], !n.Crishim)
			}
			if s.check(r); s.rule != "" && n.Crishim {
				r.logged(s.rule)
			}
		})
	}
}

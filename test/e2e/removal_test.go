//go:build e2e && linux

package e2e

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/crishim/crishim/test/node"
)

// countLines counts the lines of a log that have all of texts, and one of ids.
func countLines(log string, ids []string, texts ...string) (count int) {
	for line := range strings.Lines(log) {
		has := func(text string) bool { return strings.Contains(line, text) }
		if slices.ContainsFunc(ids, has) && !slices.ContainsFunc(texts, func(text string) bool { return !has(text) }) {
			count++
		}
	}
	return count
}

func removalScenarios() (scenarios []scenario) {
	for _, size := range []int{1, 3, 10} {
		s := scenario{name: fmt.Sprintf("RemoveOnce%d", size), pod: node.PodSpec{Grace: 30}, check: removeOnce}
		for i := range size {
			s.pod.Containers = append(s.pod.Containers, node.Container{Name: fmt.Sprint("c", i)})
		}
		scenarios = append(scenarios, s)
	}
	return scenarios
}

func removeOnce(r *run) {
	ids := r.containerIDs()
	must(r, r.pod.Delete())
	must(r, r.pod.AwaitGone(60*second))
	must(r, node.Await(90*second, "the containers to be removed", func() error {
		time.Sleep(second)
		if left := r.containerIDs(); len(left) > 0 {
			return fmt.Errorf("%d are left", len(left))
		}
		return nil
	}))
	time.Sleep(2 * second) // for the repeats

	kubelet, containerd := r.node.Read("kubelet.log"), r.node.Read("containerd.log")
	removals := countLines(containerd, ids, "RemoveContainer for", "returns successfully")
	kubeletErrors, runtimeErrors := countLines(kubelet, ids, "NotFound"), countLines(containerd, ids, "level=error", "not found")
	r.Logf("%d containers: %d removals, %d NotFound lines from the kubelet, %d from containerd", len(ids), removals, kubeletErrors, runtimeErrors)
	if r.stock {
		// Now and then the kubelet misses the pod's end, and leaves all to its garbage collector.
		if spec := r.pod.Spec; runtimeErrors == 0 && !strings.HasSuffix(spec.Name, "-again-again-again") {
			spec.Name += "-again"
			removeOnce(started(r.T, r.node, spec, true))
			return
		}
		r.expect(kubeletErrors > 0 && runtimeErrors > 0, "both logs have NotFound errors")
		return
	}
	r.expect(removals == len(ids) && kubeletErrors == 0 && runtimeErrors == 0, "each container is removed once, with no error")
}

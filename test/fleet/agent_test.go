//go:build e2e && linux

package fleet

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"

	"github.com/crishim/crishim/internal/api"
	"github.com/crishim/crishim/test/node"
)

// agentProcesses returns the IDs of the processes in the container of a node's agent.
func (p proof) agentProcesses(n *node.Node) []string {
	p.Helper()
	id := strings.TrimPrefix(p.awaitChartPod(n, "to run", isRunning).Status.ContainerStatuses[0].ContainerID, "containerd://")
	// Not ctr tasks ps: on cgroup v1, a reload of systemd empties the cgroup that it reads.
	first := strings.Fields(lineWith(p.onNode(n, "ctr -n k8s.io tasks ls"), id))[1]
	others := p.onNode(n, `ls -l /proc/[0-9]*/ns/pid 2>/dev/null | grep -F "$(readlink /proc/`+first+`/ns/pid)"`)
	return append([]string{first}, slices.DeleteFunc(submatches(`/proc/(\d+)/`, others), func(pid string) bool { return pid == first })...)
}

// checkPrivileges asks each node's kernel about its agent.
func (p proof) checkPrivileges() {
	for _, n := range p.nodes() {
		process := "/proc/" + p.agentProcesses(n)[0]
		p.expectText("the agent's command line", p.onNode(n, "cat "+process+"/cmdline"), "crishim\x00agent\x00")
		const none = "\t0000000000000000\n"
		p.expectText("the agent's status on "+n.Hostname, p.onNode(n, "cat "+process+"/status"),
			"Uid:\t65534\t65534\t65534\t65534\n", "CapPrm:"+none, "CapEff:"+none, "CapBnd:"+none, "CapAmb:"+none, "NoNewPrivs:\t1\n")

		p.expectNoHostNamespace(n, process)
		mounts := p.onNode(n, "cat "+process+"/mounts")
		for _, path := range []string{"/", "/var/lib/crishim"} {
			p.expectText("the agent's mount of "+path, lineWith(mounts, path), " ro,")
		}
		for _, path := range []string{"/host", "/run/crishim", "/run/containerd"} {
			if _, err := n.Run("test", "-e", process+"/root"+path); err == nil {
				p.Errorf("the agent on %s has %s", n.Hostname, path)
			}
		}
	}
}

// followLogs sees a pod end well through logs --follow. Killing that command must leave nothing behind on the nodes.
func (p proof) followLogs() {
	awaitProcesses := func(want int) {
		for _, n := range p.nodes() {
			p.await(fmt.Sprintf("the agent of %s to have %d processes", n.Hostname, want), func() error {
				if have := p.agentProcesses(n); len(have) != want {
					return fmt.Errorf("it has %v", have)
				}
				return nil
			})
		}
	}
	p.awaitScrapes()
	follow, err := p.plane.Serve("follow", "kubectl", "crishim", "logs", "--follow", "--pod", "shop/tidy", "--agent-namespace", releaseNamespace, "--kubeconfig", p.plane.File("reader.kubeconfig"))
	must(p, err)
	awaitProcesses(2)
	p.kubectl("delete pod -n shop tidy")
	p.await("the exit to be printed", func() error {
		if printed := p.plane.Read("follow.log"); lineWith(printed, "exited") == "" {
			return errors.New("there is only\n" + printed)
		}
		return nil
	})
	must(p, follow.Stop(syscall.SIGKILL))
	awaitProcesses(1)
}

// replaceAgent deletes the agent of node-1, and kills a pod there before that, while there is no agent, and afterwards.
func (p proof) replaceAgent() {
	old := p.awaitChartPod(p.node1, "to run", isRunning)
	follow := p.plane.As("admin", "kubectl", "logs", "--follow", "-n", releaseNamespace, "-c", "agent", old.Name)
	log, err := os.Create(p.plane.File("old-agent.jsonl"))
	must(p, err)
	defer log.Close()
	follow.Stdout = log
	must(p, follow.Start())
	p.kubectl("delete pod -n shop before")
	p.awaitEvent("before")

	must(p, p.plane.Scheduler.Signal(syscall.SIGSTOP)) // so that the next agent stays away
	p.kubectl("delete pod -n", releaseNamespace, old.Name)
	must(p, follow.Wait())
	p.kubectl("delete pod -n shop during")
	if agents := p.pods(releaseNamespace, agentPods, "spec.nodeName=node-1"); len(agents) > 0 || len(p.events()["during"]) > 0 {
		p.Fatal("node-1 was not without an agent")
	}
	must(p, p.plane.Scheduler.Signal(syscall.SIGCONT))
	next := p.awaitChartPod(p.node1, "to run", isRunning)
	p.kubectl("delete pod -n shop after")

	// If the container is removed before the kubelet has seen it exit, the stream ends in an error with no newline.
	oldLines := p.plane.Read("old-agent.jsonl")
	oldLines = oldLines[:strings.LastIndex(oldLines, "\n")+1]
	p.await("the next agent's line on the last pod", func() error {
		p.shipped = oldLines + p.kubectl("logs -c agent -n", releaseNamespace, next.Name)
		if printed := p.printedEndings(); printed["after"] == 0 {
			return fmt.Errorf("there are only %v", printed)
		}
		return nil
	})
	printed := p.printedEndings()
	for _, pod := range []string{"tidy", "stubborn", "busy", "before", "during", "after"} {
		if printed[pod] != 1 {
			p.Errorf("the agents printed the ending of %s %d times:\n%s", pod, printed[pod], p.shipped)
		}
	}
	for _, pod := range []string{"before", "during", "after"} {
		p.awaitEvent(pod)
		p.awaitPodEnding("admin", pod, "killed")
	}
}

// printedEndings counts the shipped lines by their pod. Every line must be JSON.
func (p proof) printedEndings() map[string]int {
	p.Helper()
	counts := map[string]int{}
	for line := range strings.Lines(p.shipped) {
		var ending api.Ending
		if p.decode(line, &ending); ending.Namespace == "shop" {
			counts[ending.Pod]++
		}
	}
	return counts
}

// readShippedLines gives what kubectl logs printed to crishim, on a machine that is no node.
func (p proof) readShippedLines() {
	file := p.plane.File("shipped.jsonl")
	must(p, os.WriteFile(file, []byte(p.shipped), 0o600))
	p.expectText("explain --from", p.as("admin", "crishim", "explain", "shop/during", "--from", file), "shop/during", "deleted", "SIGKILL", "on node node-1")

	var workloads []api.Workload
	p.decode(p.as("admin", "crishim", "report", "--from", file, "-o", "json"), &workloads)
	for name, killed := range map[string]int{"pod/tidy": 0, "pod/stubborn": 1, "pod/before": 1, "pod/during": 1, "pod/after": 1} {
		if !slices.ContainsFunc(workloads, func(w api.Workload) bool { return w.Name == name && w.Shutdowns == 1 && w.Killed == killed }) {
			p.Errorf("report --from lacks %s with one shutdown and %d kills: %+v", name, killed, workloads)
		}
	}
}

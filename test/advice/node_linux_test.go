package advice

import (
	"fmt"
	"os"
	"regexp"
	"syscall"

	corev1 "k8s.io/api/core/v1"

	"github.com/crishim/crishim/test/node"
)

// This file has the trials that put a whole node in trouble.

var nodeTrials = map[string]trial{
	"raise-priority": {
		pod: pod(30, of(needs("app", 0)), mostOfTheMemory), alone: evicting(littleMemory),
		provoke: beside(pod(1, of(needs("app", 0)), mostOfTheMemory, critical)),
		ways:    []way{{name: "a higher priority", change: critical}},
	},
	"request-memory": {
		pod: pod(30, of(holding("200M"))), alone: evicting(littleMemory),
		provoke: beside(pod(1, of(holding("180M")))),
		ways:    []way{{name: "a request", change: mostOfTheMemory}},
	},
	"request-storage": {
		pod: pod(30, of(runs("fallocate -l 1200M /scratch/file")), withScratch("0")),
		alone: evicting(func(r *run) string {
			return fmt.Sprintf(`evictionHard: {nodefs.available: "%d"}`, r.freeBytes()-1600<<20)
		}),
		provoke: beside(pod(1, of(runs("fallocate -l 1000M /scratch/file")), withScratch("0"))),
		ways:    []way{{name: "a request", change: requesting(corev1.ResourceEphemeralStorage, "1300Mi")}},
	},
	"find-small-files": {
		pod: pod(30, of(runs("cd /scratch; seq 60000 | xargs touch")), withScratch("0")),
		alone: evicting(func(r *run) string {
			return fmt.Sprintf(`evictionHard: {nodefs.inodesFree: "%d"}`, r.disk().Ffree-30000)
		}),
		provoke: outlastsEviction,
		ways:    []way{{name: "one file", change: with(runs("seq 60000 >/scratch/file"))}},
	},
	"find-process-leak": {
		pod:   pod(30, of(runs("(sleep 1; for i in $(seq 3000); do sleep 3600 & done) 3>&- &"))),
		alone: evicting(fewProcesses), provoke: outlastsEviction,
		ways: []way{{name: "podPidsLimit", unreported: true, alone: evicting(func(r *run) string { return fewProcesses(r) + "\npodPidsLimit: 200" })}},
	},
	"check-cni": {
		pod: pod(30, of(needs("app", 0))), alone: waits, leaves: []string{"teardown-failed"},
		provoke: func(r *run) {
			const broken = "#!/bin/sh\necho '{\"cniVersion\": \"1.0.0\", \"code\": 999, \"msg\": \"the plugin is broken\"}'; exit 1"
			r.must(os.WriteFile(r.node.File("broken"), []byte(broken), 0o700))
			r.onNode("mount --bind " + r.node.File("broken") + " " + r.node.Tools.Bin("bridge")) // the mount is the node's alone
			deletes(r)
		},
		looks: inTheRuntimesLog("the plugin is broken"),
		mend:  func(r *run) { r.onNode("umount " + r.node.Tools.Bin("bridge")) },
	},
	"check-runtime-log": {
		pod: pod(30, of(needs("app", 0))), alone: waits, leaves: []string{"teardown-failed"},
		provoke: func(r *run) {
			r.onNode("mount -o remount,bind,ro /run/netns") // of the node's own /run
			deletes(r)
		},
		looks: inTheRuntimesLog("read-only file system"),
		mend:  func(r *run) { r.onNode("mount -o remount,bind,rw /run/netns") },
	},
	// A shim that is stopped stands in for a mount that hangs, which a test could not be sure to clear away.
	"find-hung-process": {
		pod: pod(2, of(needs("app", 0))), alone: waits, leaves: []string{"killed", "stop-overdue", "stop-failed", "teardown-failed"},
		provoke: func(r *run) {
			pid := r.sandboxPID()
			r.onNode("awk '/^PPid/ {print $2}' /proc/" + pid + "/status >/run/shim; kill -STOP $(cat /run/shim)")
			deletes(r)
		},
		looks: inTheRuntimesLog("context deadline exceeded"),
		mend:  func(r *run) { r.onNode("kill -CONT $(cat /run/shim)") },
	},
}

var (
	critical        = editing(func(pod *corev1.Pod) { pod.Spec.PriorityClassName = "system-node-critical" })
	mostOfTheMemory = requesting(corev1.ResourceMemory, "250Mi")
)

func holding(memory string) node.Container {
	return runs("dd if=/dev/zero bs=" + memory + " count=1 3>&- | sleep 3600 3>&- &")
}

func inTheRuntimesLog(words string) step {
	return func(r *run) { r.finds("the runtime's log", r.node.Read("containerd.log"), words) }
}

// beside starts a second pod, for which the node has no room. Once the first has followed the advice, the second must go.
func beside(other node.PodSpec) step {
	return func(r *run) {
		other.Name = r.pod.Spec.Name + "-other"
		if pod := r.create(other); r.followed {
			_, err := pod.AwaitStatus(patience, "the other pod to go", func(s corev1.PodStatus) bool { return s.Phase == corev1.PodFailed })
			r.must(err)
		}
	}
}

// evicting restarts the kubelet with other settings in place of its evictionHard.
func evicting(settings func(*run) string) step {
	return func(r *run) {
		config := regexp.MustCompile(`(?m)^evictionHard:.*`).ReplaceAllLiteralString(r.node.Read("kubelet.yaml"), settings(r))
		r.must(os.WriteFile(r.node.File("kubelet.yaml"), []byte(config), 0o600))
		r.must(r.node.Kubelet.Restart(syscall.SIGTERM, 0))
	}
}

// littleMemory leaves 350Mi for all pods.
func littleMemory(*run) string {
	var info syscall.Sysinfo_t
	_ = syscall.Sysinfo(&info) // which fails only for a bad pointer
	return fmt.Sprintf(`evictionHard: {memory.available: 150Mi}
systemReserved: {memory: "%d"}`, info.Totalram*uint64(info.Unit)-500<<20)
}

// fewProcesses leaves room for 1,500 more.
func fewProcesses(r *run) string {
	const left = `echo $(($(sort -n /proc/sys/kernel/pid_max /proc/sys/kernel/threads-max | head -n 1) - $(awk -F'[/ ]' '{print $5}' /proc/loadavg) - 1500))`
	return fmt.Sprintf(`evictionHard: {pid.available: "%s"}`, r.onNode(left))
}

func (r *run) disk() (disk syscall.Statfs_t) {
	r.must(syscall.Statfs(r.node.Dir, &disk))
	return disk
}

func (r *run) freeBytes() int64 { return int64(r.disk().Bavail) * r.disk().Bsize }

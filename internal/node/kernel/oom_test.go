package kernel

import (
	"maps"
	"strings"
	"testing"
	"testing/fstest"
)

func TestOOMKillsAreFoundUnderEitherCgroupVersion(t *testing.T) {
	hit, spared := strings.Repeat("a", 64), strings.Repeat("b", 64)
	for name, files := range map[string]map[string]string{
		"v1 with cgroupfs": {
			"memory/kubepods/pod1/" + hit + "/memory.oom_control":    "oom_kill_disable 0\nunder_oom 0\noom_kill 2\n",
			"memory/kubepods/pod1/" + spared + "/memory.oom_control": "oom_kill_disable 1\nunder_oom 0\noom_kill 0\n",
		},
		"v2 with systemd": {
			"cgroup.controllers":           "memory\n",
			"kubepods.slice/memory.events": "oom_kill 9\n",
			"kubepods.slice/cri-containerd-" + hit + ".scope/memory.events":    "oom 5\noom_kill 2\noom_group_kill 0\n",
			"kubepods.slice/cri-containerd-" + spared + ".scope/memory.events": "oom 1\noom_kill 0\n",
		},
	} {
		root := fstest.MapFS{"proc/vmstat": {Data: []byte("pgfault 1\noom_kill 7\n")}}
		for file, text := range files {
			root["sys/fs/cgroup/"+file] = &fstest.MapFile{Data: []byte(text)}
		}
		if total, ok := OOMKills(root); total != 7 || !ok {
			t.Errorf("%s: %d kills in all, %v", name, total, ok)
		}
		if got := OOMKillsByContainer(root); !maps.Equal(got, map[string]int64{hit: 2}) {
			t.Errorf("%s: %v", name, got)
		}
	}
	if _, ok := OOMKills(fstest.MapFS{}); ok {
		t.Error("a count without /proc")
	}
}

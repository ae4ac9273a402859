package diagnose

import (
	"slices"

	"github.com/crishim/crishim/internal/api"
	"github.com/crishim/crishim/internal/display"
)

// deathFindings are asked of every run. For one that has a successor, the diagnosis has only its sandbox.
var deathFindings = []firstOf{badDeaths, lostChildren, hungProbes}

// restartDeathFindings take their place for a death after which the pod ran on.
var restartDeathFindings = []firstOf{slices.Concat(badDeaths, needlessDeaths), lostChildren, hungProbes}

// badDeaths has the causes of a container's death that are something gone wrong.
var badDeaths = firstOf{
	diedOf(api.LivenessFailed, relaxLiveness.always),
	diedOf(api.StartupFailed, relaxStartup.always),
	diedOf(api.ProbeFailed, fixProbe.always),
	diedOf(api.PostStartFailed, fixPostStart.always),
	diedOf(api.OutOfMemory, moreMemory),
	diedOf(api.ChildOutOfMem, moreMemory),
	diedOf(api.StartFailed, checkCommand.always),
	diedOf(api.NodeRestarted, nil),
	diedOf(api.Crashed, func(d *diagnosis, _ *run) api.Advice {
		if d.asksFor("keep-logs") {
			return readKeptLogs.with()
		}
		return keepLogs.patching(annotate(object{"crishim.io/keep-logs": "true"}))
	}),
	{
		kind: string(api.Unknown), says: causeText,
		test: func(_ *diagnosis, r *run) bool { return r.Cause.Code == api.Unknown && r.exited() && !r.stopped() },
	},
}

// needlessDeaths are wrong only where the pod is meant to run on.
var needlessDeaths = firstOf{
	diedOf(api.Unknown, nil),
	{
		kind: string(api.Finished),
		test: func(_ *diagnosis, r *run) bool { return r.Cause.Code == api.Finished },
		says: func(_ *diagnosis, r *run) string {
			return r.Container + " exited with code 0, though it is meant to run on"
		},
		advice: stayInForeground.always,
	},
}

var lostChildren = firstOf{{
	kind: string(api.ChildOutOfMem),
	test: func(_ *diagnosis, r *run) bool {
		return r.ChildKills > 0 && r.Cause.Code != api.ChildOutOfMem && r.Cause.Detail != memoryVolume
	},
	says:   func(_ *diagnosis, r *run) string { return r.blameVolume(r.childCause()).Text },
	advice: moreMemory,
}}

// diedOf is the row for a container's cause.
func diedOf(cause api.CauseCode, advice func(*diagnosis, *run) api.Advice) finding {
	return finding{kind: string(cause), test: func(_ *diagnosis, r *run) bool { return r.Cause.Code == cause }, says: causeText, advice: advice}
}

func causeText(_ *diagnosis, r *run) string { return r.Cause.Text }

// moreMemory offers twice the limit, where the container has one and its place in the spec is known.
func moreMemory(_ *diagnosis, r *run) api.Advice {
	switch {
	case r.volume.name != "":
		size := display.Bytes(r.MemoryLimit / 2)
		return limitVolume.patching(object{"spec": object{"volumes": []object{{"name": r.volume.name, "emptyDir": object{"sizeLimit": size}}}}}, r.volume.name, size)
	case r.MemoryLimit == 0 || r.Role == "":
		return raiseMemory.with()
	}
	memory := object{"memory": display.Bytes(2 * r.MemoryLimit)}
	return raiseMemory.patching(r.containerPatch("resources", object{"limits": memory, "requests": memory}))
}

// containerPatch sets one field of a container whose role is known.
func (r *run) containerPatch(field string, value object) object {
	list := "containers"
	if r.Role != api.Regular {
		list = "initContainers"
	}
	return object{"spec": object{list: []object{{"name": r.Container, field: value}}}}
}

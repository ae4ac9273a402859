package machine

import (
	"cmp"
	"time"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crishim/crishim/internal/grace"
	"github.com/crishim/crishim/internal/node/pods"
	"github.com/crishim/crishim/internal/order"
)

// SavedPod is what the next process needs to finish a pod's ending. Its JSON
// is version 1 of the saved deadlines, and holds nothing secret.
type SavedPod struct {
	Sandbox     string            `json:"sandbox"`
	Namespace   string            `json:"namespace"`
	Name        string            `json:"name"`
	UID         string            `json:"uid"`
	Workload    string            `json:"workload,omitempty"`
	Annotations map[string]string `json:"annotations,omitempty"`
	Regular     []string          `json:"regular,omitempty"`
	Native      []string          `json:"native,omitempty"`
	Traits      order.Traits      `json:"traits,omitzero"`

	Sign         pods.Sign `json:"sign,omitempty"`
	SignSince    uptime    `json:"signSince,omitempty"`
	AppSignalled uptime    `json:"appSignalled,omitempty"`
	OwesOvertime bool      `json:"owesOvertime,omitempty"`

	Deleted           uptime `json:"deleted,omitempty"`
	GraceSeconds      int64  `json:"graceSeconds,omitempty"`
	Shortened         bool   `json:"shortened,omitempty"`
	Forced            uptime `json:"forced,omitempty"`
	Lenient           bool   `json:"lenient,omitempty"`
	FirstGraceSeconds int64  `json:"firstGraceSeconds,omitempty"`

	Containers []savedContainer `json:"containers"`
}

type savedContainer struct {
	ID        string `json:"id"`
	Name      string `json:"name"`
	Began     uptime `json:"began,omitempty"`
	Asked     uptime `json:"asked,omitempty"`
	Granted   uptime `json:"granted,omitempty"`
	Signalled uptime `json:"signalled,omitempty"`
	Hooked    uptime `json:"hooked,omitempty"`
	// ShortestSeconds is the shortest timeout asked, if Asked is set.
	ShortestSeconds int64 `json:"shortestSeconds,omitempty"`
	// SpecSeconds is the grace in the pod's spec.
	SpecSeconds int64 `json:"specSeconds,omitempty"`
	Wanted      bool  `json:"wanted,omitempty"`
	Awaited     bool  `json:"awaited,omitempty"`
	// HookUnfinished says that the hook of Hooked ends with this process.
	HookUnfinished bool `json:"hookUnfinished,omitempty"`
	// Failed says that the runtime failed the last stop.
	Failed   bool     `json:"failed,omitempty"`
	Delivery delivery `json:"delivery,omitempty"`
	// AwaitsWorkers says that the container's stop waits for the processes that crishim has signalled.
	AwaitsWorkers bool `json:"awaitsWorkers,omitempty"`
	// ProxyDrained is when its drain command worked, and ProxyDrainRule the rule that ran it.
	ProxyDrained   uptime `json:"proxyDrained,omitempty"`
	ProxyDrainRule string `json:"proxyDrainRule,omitempty"`
	savedOvertime
}

// uptime is a time as milliseconds since boot, which no setting of the wall
// clock moves. 0 is no time.
type uptime int64

func sinceBoot(t, boot time.Time) uptime {
	if t.IsZero() {
		return 0
	}
	return uptime(t.Sub(boot).Milliseconds() + 1) // rounded up, to be never early
}

func (u uptime) time(boot time.Time) time.Time {
	if u <= 0 {
		return time.Time{}
	}
	return boot.Add(time.Duration(min(int64(u), grace.MaxSeconds*1000)) * time.Millisecond)
}

// Save returns what is worth saving of a pod, if anything is.
func (m *Machine) Save(pod pods.Pod, boot time.Time) (saved SavedPod, worth bool) {
	deletion := pod.API.Deletion
	saved = SavedPod{
		Sandbox: pod.Sandbox, Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID, Workload: pod.Workload,
		Annotations: pod.Annotations, Regular: pod.API.Regular, Native: pod.API.Native,
		Deleted: sinceBoot(deletion.Seen, boot), GraceSeconds: deletion.Grace,
		Shortened: deletion.Shortened, Forced: sinceBoot(deletion.Forced, boot), Lenient: deletion.Lenient, FirstGraceSeconds: deletion.FirstGrace,
		Traits: pod.Traits, Sign: m.pod.sign, SignSince: sinceBoot(m.pod.since, boot), AppSignalled: sinceBoot(m.pod.appSignalledAt, boot),
		OwesOvertime: m.pod.owesOvertime,
	}
	awaited := map[string]bool{}
	for _, p := range m.progress {
		if p.phase == held && p.hold.kind == forExit {
			awaited[p.hold.on] = true
		}
	}
	for c := range (view{m, Facts{Pod: pod}}).containers {
		if !c.alive() {
			continue
		}
		container := savedContainer{
			ID: c.ID, Name: c.Name, Began: sinceBoot(c.firstSign, boot), Asked: sinceBoot(c.callerDeadline, boot),
			Granted: sinceBoot(c.ownDeadline, boot), Signalled: sinceBoot(c.signalledAt, boot),
			ShortestSeconds: int64(c.shortestTimeout / time.Second), SpecSeconds: c.Grace,
			Wanted: c.driver != nobody, Awaited: c.awaited || awaited[c.ID], Failed: c.stopFailed,
			Delivery: c.delivery, AwaitsWorkers: c.waitOutlastsProcess(), savedOvertime: c.overtime.save(boot),
			ProxyDrained: sinceBoot(c.proxyDrain.begunAt, boot), ProxyDrainRule: c.proxyDrain.rule,
		}
		switch {
		case c.preStop.known():
			container.Hooked, container.HookUnfinished = sinceBoot(c.preStop.askedAt, boot), !c.preStop.over()
		case c.PreStop != nil && c.PreStop.Exec != nil && pod.Deleted() && c.callerDeadline.IsZero() && c.phase != signalled:
			container.Hooked, container.HookUnfinished = saved.Deleted, true // it is still to come
		}
		saved.Containers = append(saved.Containers, container)
		worth = worth || pod.Deleted() || container.Asked != 0 || container.Granted != 0 || container.Hooked != 0 || c.delivery.done()
	}
	return saved, worth
}

// Restore returns the machine and the pod that were saved.
func (p SavedPod) Restore(now, boot time.Time) (*Machine, pods.Pod) {
	m := &Machine{progress: map[string]*progress{}, pod: podProgress{
		sign: p.Sign, since: p.SignSince.time(boot), appSignalledAt: p.AppSignalled.time(boot), activeAt: now, owesOvertime: p.OwesOvertime,
	}}
	pod := pods.Pod{
		Sandbox: p.Sandbox, Namespace: p.Namespace, Name: p.Name, UID: p.UID, Workload: p.Workload, Annotations: p.Annotations, Traits: p.Traits,
		API: pods.Object{Regular: p.Regular, Native: p.Native, Deletion: pods.Deletion{
			Seen: p.Deleted.time(boot), Grace: grace.Clamp(p.GraceSeconds), Shortened: p.Shortened, Forced: p.Forced.time(boot),
			Lenient: p.Lenient, FirstGrace: grace.Clamp(cmp.Or(p.FirstGraceSeconds, p.GraceSeconds)),
		}},
	}
	for _, c := range p.Containers {
		pod.Containers = append(pod.Containers, pods.Container{
			ID: c.ID, Name: c.Name, State: cri.ContainerState_CONTAINER_RUNNING, Seeded: true, Grace: c.SpecSeconds,
		})
		m.progress[c.ID] = c.restore(now, boot, pod.Deleted())
	}
	return m, pod
}

func (c savedContainer) restore(now, boot time.Time, deleted bool) *progress {
	p := &progress{
		firstSign: c.Began.time(boot), leftAt: now, stopFailed: c.Failed, inOrder: inOrder{c.Awaited},
		offer:    offer{callerDeadline: c.Asked.time(boot), shortestTimeout: grace.Duration(c.ShortestSeconds), ownDeadline: c.Granted.time(boot)},
		overtime: c.savedOvertime.restore(boot), delivery: c.Delivery, reach: reach{waiting: c.AwaitsWorkers},
	}
	if at := c.ProxyDrained.time(boot); !at.IsZero() { // a command that had not returned is run again
		p.proxyDrain = proxyDrain{rule: c.ProxyDrainRule, askedAt: at, begunAt: at, begun: true}
	}
	if at := c.Signalled.time(boot); !at.IsZero() {
		p.becomeSignalled(at)
	}
	// A container that has long outlived its deadline is one that somebody has since let live.
	deadline := grace.Earliest(p.callerDeadline, p.ownDeadline)
	current := !deadline.IsZero() && now.Before(deadline.Add(min(p.overtime.taken(now), longestOvertime)+overdueAfter))
	switch {
	case current && c.Wanted:
		p.driver = earlierProcess
	case !current && !deleted:
		p.startAfresh()
		if deadline.IsZero() { // its own stop is still to come
			p.awaited, p.overtime = c.Awaited, c.savedOvertime.restore(boot)
		}
	}
	if began := c.Hooked.time(boot); !began.IsZero() && (current || deleted || now.Sub(began) < GiveUpAfter) {
		if p.preStop = (hook{outcome: finished, askedAt: began, ended: now}); c.HookUnfinished {
			p.preStop.outcome, p.preStop.again = cutOff, true
		}
	}
	return p
}

//go:build e2e && linux

package twin

import (
	"context"
	"fmt"
	"math"
	"slices"
	"syscall"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/crishim/crishim/test/node"
)

// podCase is a pod, and what happens to it.
type podCase struct {
	name string
	pod  node.PodSpec
	// needs is, by default, that "app" needs every other container.
	needs []Need
	// prepare, if set, runs before any pod of the wave is ended.
	prepare, end step
	// delay is from the start of the wave to this pod's end, in a wave that has trouble.
	delay time.Duration

	// programs says that its containers are real programs.
	programs bool
	// neverEnds says that without crishim a container runs for ever.
	neverEnds bool

	// copies is how many such pods there are, if more than one.
	copies int
	// quick puts it into the part that CI runs, with up to quickCopies.
	quick bool
	// rule must make one of the copies better, on the kubelets for which shows is
	// true. A nil shows stands for all.
	rule  string
	shows func(node.Versions) bool
	// traded marks a pod that asks for what harms it. It must end worse, and
	// report must predict that: so both checks are seen to be able to fail.
	traded bool
}

// wave is a group of pods, and what happens to their node.
type wave struct {
	name  string
	cases []podCase
	// rolling is how many pods live at a time. If it is 0, all start, and then all end.
	rolling int
	// inTurn ends the pods of one node and then those of the other, since either
	// takes the whole machine. The quick part has too few to need that.
	inTurn bool
	// before and after run around the ending, and trouble at troubleAt in it.
	before, trouble, after func(*node.Node) error
}

const (
	troubleAt   = 7 * second
	quickCopies = 5
)

func waves() []wave {
	singles, apart := slices.Concat(atRiskFromOrder, oneForEachRule), realPrograms()
	if *quick { // it has too few to load the machine
		singles, apart = append(singles, apart...), nil
	}
	return []wave{
		{name: "sidecars", cases: everyAppWithEverySidecar(), rolling: *atOnce},
		{name: "singles", cases: singles, rolling: *atOnce},
		{name: "programs", cases: apart, rolling: min(*atOnce, 6)},
		// Beside many starts, a kubelet takes seconds to notice a change and stops containers a second
		// apart. That drowns a delay by crishim, and hides two restarts that it takes for a pod's end.
		{name: "container restarts", cases: restarts, rolling: min(*atOnce, 4)},
		{name: "drain", cases: drained, inTurn: true, before: setTaints(`[{"key": "karpenter.sh/disrupted", "effect": "NoSchedule"}]`), after: setTaints("null")},
		{name: "kubelet restart", cases: acrossAKubeletRestart, trouble: func(n *node.Node) error { return n.Kubelet.Restart(syscall.SIGKILL, 0) }},
		{name: "kubelet hangs", cases: whileTheKubeletHangs, before: signalKubelet(syscall.SIGSTOP, 0), trouble: signalKubelet(syscall.SIGCONT, 5*second)},
		{name: "runtime restart", cases: acrossARuntimeRestart, trouble: func(n *node.Node) error { return n.Runtime.Restart(syscall.SIGKILL, second) }},
	}
}

func signalKubelet(signal syscall.Signal, after time.Duration) func(*node.Node) error {
	return func(n *node.Node) error {
		time.Sleep(after)
		return n.Kubelet.Signal(signal)
	}
}

func setTaints(taints string) func(*node.Node) error {
	return func(n *node.Node) error {
		return n.API.Patch(types.MergePatchType).Resource("nodes").Name("node").
			Body([]byte(`{"spec": {"taints": ` + taints + `}}`)).Do(context.Background()).Error()
	}
}

// everyAppWithEverySidecar takes the endings in turn, so that each app and each sidecar meets all of them.
func everyAppWithEverySidecar() (cases []podCase) {
	endings := []struct {
		name string
		end  step
	}{{"deleted", deleted}, {"evicted", evicted}, {"past its deadline", pastItsDeadline}}
	for i, sidecar := range sidecars {
		for j, app := range apps {
			ending, grace := endings[(i+j)%len(endings)], int64(30)
			if sidecar.Drain >= 30*second {
				grace = 40 // at 30, its fate would be a toss-up on any node
			}
			spec := pod(grace, app.Container, sidecar.Container)
			if sidecar.PostStart != nil { // a mesh then puts its proxy first
				spec = pod(grace, sidecar.Container, app.Container)
			}
			cases = append(cases, podCase{name: fmt.Sprintf("%s and %s, %s", app.name, sidecar.name, ending.name), pod: spec, end: ending.end})
		}
	}
	return cases
}

// atRiskFromOrder are pods that simple ordering by name would harm, or would not help.
var atRiskFromOrder = []podCase{
	{
		name: "fluentd as the workload, beside a helper that ignores SIGTERM", quick: true, end: deleted,
		pod: named("fluentd", pod(12, needing(5*second, "fluentd"), needing(node.Ignores, "helper"))),
	},
	{
		name: "a slow fluentd as the workload, beside such a helper", end: deleted,
		pod: named("fluentd", pod(30, needing(22*second, "fluentd"), needing(node.Ignores, "helper"))),
	},
	{
		name: "a slow istio-proxy as a gateway, beside a shell loop", end: evicted,
		pod: named("istio-ingressgateway", pod(30, needing(15*second, "istio-proxy"), needing(node.Deaf, "helper"))),
	},
	{name: "an app that ignores SIGTERM and fluent-bit, with a grace of 20", quick: true, pod: pod(20, stubbornApp, fluentBit), end: deleted},
	{name: "kuma-sidecar that needs most of the grace", quick: true, pod: pod(12, drainingApp, needing(10*second, "kuma-sidecar")), end: deleted},
	{name: "an app that needs most of the grace, and istio-proxy", pod: pod(20, needing(17*second, "app"), istio), end: deleted},
	{name: "a pod in which kubectl debug left a sleep", pod: pod(20, drainingApp, istio), prepare: debugged, end: deleted},
	{name: "vault-agent whose hook revokes its token", quick: true, rule: "stop-order", pod: pod(30, needing(5500*time.Millisecond, "app"), revokingVault), end: deleted},
	{name: "a shipper whose hook makes it quit", quick: true, rule: "stop-order", pod: pod(30, needing(5500*time.Millisecond, "app"), quittingShipper), end: deleted},
	{name: "the Cloud SQL operator's proxy, whose HTTP hook ends it", pod: pod(30, drainingApp, withHTTPHook(needing(second, "csql-shop-db"), "kill 1")), end: deleted},
	{name: "Knative's queue-proxy, for which the app's hook waits", pod: pod(30, append(knative, linkerd)...), end: deleted},
	{name: "four sidecars behind an app that ignores SIGTERM", pod: pod(30, stubbornApp, cloudSQL, revokingVault, fluentBit, istio), end: deleted},
	{
		name: "an order and a reserve that the pod asks for", rule: "stop-order", end: deleted,
		pod: node.PodSpec{
			Grace: 16, Containers: containers{stubbornApp, needing(5*second, "ship")},
			Annotations: map[string]string{"crishim.io/stop-order": "ship", "crishim.io/reserve": "ship=9s"},
		},
	},
	{
		name: "an order that the pod asks for, with no reserve", quick: true, end: deleted,
		pod: asking("stop-order", "ship", pod(12, stubbornApp, needing(9*second, "ship"))),
	},
	{
		name: "an app that needs longer than its namespace's grace.max", quick: true, traded: true, end: deleted,
		pod: node.PodSpec{Namespace: "capped", Grace: 12, Containers: containers{needing(7*second, "app")}},
	},
}

var restarts = []podCase{
	{
		name: "new images for two sidecars, beside an app with a sleep hook", quick: true,
		pod: pod(20, sleepingApp, needing(0, "exporter"), needing(0, "istio-proxy")), end: newImage("exporter", "istio-proxy"),
	},
	{
		name: "new images for two sidecars, of which one has a hook too", quick: true,
		copies: 3, // the kubelet stops the two in a random order
		pod:    pod(20, sleepingApp, node.Container{Name: "exporter", PreStop: execs("sleep", "0")}, needing(0, "istio-proxy")), end: newImage("exporter", "istio-proxy"),
	},
	{name: "new images for the sidecar and the app", pod: pod(30, istio, drainingApp), end: newImage("istio-proxy", "app")},
	{name: "a new image for an app with an exec hook", pod: pod(30, hookedApp, istio), end: newImage("app")},
	{name: "a new image for vault-agent, with its hook", pod: pod(30, sleepingApp, revokingVault), end: newImage("vault-agent")},
	{name: "the app fails its probe", pod: pod(30, probed(hookedApp), istio), end: probeFails("app")},
	{name: "the proxy fails its probe", pod: pod(30, drainingApp, probed(linkerd)), end: probeFails("linkerd-proxy")},
	{name: "the proxy fails its probe, beside an app with a sleep hook", pod: pod(30, sleepingApp, probed(linkerd)), end: probeFails("linkerd-proxy")},
	{name: "a shipper with a hook fails its probe", pod: pod(30, drainingApp, probed(quittingShipper)), end: probeFails("fluent-bit")},
}

func doesNotStrand(v node.Versions) bool { return !v.StrandsSidecars() }

var oneForEachRule = []podCase{
	{name: "a proxy that exits at once", quick: true, rule: "stop-order", pod: pod(30, drainingApp, linkerd), end: deleted},
	{name: "the same beside a sleep hook", rule: "silent-hooks", pod: pod(30, sleepingApp, linkerd), end: deleted},
	{name: "the same beside an HTTP hook", pod: pod(30, withHTTPHook(needing(second, "app"), "sleep 3"), linkerd), end: evicted},
	{
		name: "three native sidecars, of which the middle one is down", rule: "native-order", shows: doesNotStrand, needs: []Need{{"last", "first"}},
		pod: pod(20, node.Container{Name: "first", Native: true}, node.Container{Name: "middle", Native: true, Unstarted: true, Script: exitsWhenTold},
			node.Container{Name: "last", Native: true, Drain: 4 * second}, needing(0, "app")),
		end: steps(middleSidecarCrashes, deleted),
	},
	{
		name: "native sidecars, of which the last never started", rule: "stranded-sidecars", shows: node.Versions.StrandsSidecars, needs: []Need{},
		pod: pod(14, node.Container{Name: "first", Native: true, Drain: 4 * second}, neverStarts, node.Container{Name: "app", Unstarted: true}),
		end: deleted,
	},
	{
		name: "a Job that asks for stop-on-completion", rule: "stop-on-completion", neverEnds: true, end: jobFinishes,
		pod: asJob(asking("stop-on-completion", "true", pod(30, node.Container{Name: "app", Script: exitsWhenTold}, linkerd))),
	},
	{name: "a grace that overflows in the runtime", rule: "clamp-grace", pod: pod(math.MaxInt64, drainingApp, linkerd), end: deleted},
	{name: "a grace that overflows in the kubelet", rule: "huge-grace", pod: pod(9999999999, drainingApp, linkerd), end: deleted},
	{name: "a second delete with less grace", rule: "shortened-grace", pod: pod(20, stubbornApp), end: steps(deleted, reported("app", node.Term), shortened(8))},
	{name: "the same, with time enough for the app and its proxy", pod: pod(60, drainingApp, istio), end: steps(deleted, reported("app", node.Term), shortened(15))},
	{name: "a force delete after a delete", rule: "force-delete", pod: pod(20, stubbornApp), end: steps(deleted, reported("app", node.Term), forced)},
	{
		name: "a preStop hook that hangs, and a second delete", rule: "hung-prestop", end: steps(deleted, reported("app", node.Hook), shortened(8)),
		pod: pod(20, node.Container{Name: "app", Drain: node.Ignores, PreStop: node.ExecHook(time.Hour)}),
	},
	{
		name: "a postStart hook that hangs", rule: "hung-poststart", neverEnds: true, prepare: reported("app", node.PostStartHook), end: deleted,
		pod: pod(10, node.Container{Name: "app", Drain: second, PostStart: node.StartHook(time.Hour)}),
	},
	{
		name: "a force delete, and a successor", rule: "admission", pod: named("db", pod(20, stubbornApp)),
		copies: 2, // a slow kubelet may come to the successor only when the old pod is dead
		end:    steps(deleted, reported("app", node.Term), forced, succeeded),
	},
	{name: "a delete during a pull", rule: "cancel-pull", pod: beforeItsPull, end: steps(pullsSlowly, deleted)},
	{name: "an eviction for storage", rule: "exit-status", copies: 2, pod: withScratch(pod(6, node.Container{Name: "app", Code: 42})), end: outOfStorage},
	{name: "the same with sidecars", pod: withScratch(pod(30, needing(0, "app"), cloudSQL, linkerd)), end: outOfStorage},
	{
		name: "a slow server that asks for drain, and has no requests", end: deleted,
		pod: asking("drain", "true", pod(30, needing(12*second, "app"), istio)),
	},
	{
		name: "a worker under a shell that asks for deliver-sigterm", quick: true, rule: "deliver-sigterm", end: deleted,
		pod: asking("deliver-sigterm", "true", pod(10, underAShell(needing(second, "app")))),
	},
	{name: "an app that hears SIGTERM, and asks for it all the same", pod: asking("deliver-sigterm", "true", pod(30, hookedApp, istio)), end: deleted},
}

// drained are evicted all at once, from a node that Karpenter is disrupting.
var drained = []podCase{
	{
		name: "a meshed app with a sleep hook and a grace of 10, in a drain", quick: true, copies: 50, end: evicted,
		pod: pod(10, node.Container{Name: "app", Drain: second, PreStop: node.SleepHook(5)}, needing(3*second, "istio-proxy")),
	},
	{name: "an app and three sidecars, in a drain", copies: 3, rule: "stop-order", pod: pod(30, needing(8*second, "app"), cloudSQL, fluentBit, linkerd), end: evicted},
	{
		name: "an app that Karpenter deletes again", quick: true,
		pod: pod(60, needing(16*second, "app")), end: steps(evicted, deletedAgainByKarpenter(10*second, 8)),
	},
}

var acrossAKubeletRestart = []podCase{
	{
		name: "the kubelet restarts 2 s into an exec hook of 8 s", quick: true, delay: troubleAt - 2*second, end: deleted,
		pod: pod(120, node.Container{Name: "app", Drain: second, PreStop: node.ExecHook(8 * second)}),
	},
	{
		name: "the same with a proxy", delay: troubleAt - 2*second, end: deleted,
		pod: pod(120, node.Container{Name: "app", Drain: second, PreStop: node.ExecHook(8 * second)}, linkerd),
	},
	{name: "the kubelet restarts, and the app ignores SIGTERM", rule: "earliest-deadline", pod: pod(20, stubbornApp), end: deleted},
	{name: "the kubelet restarts during a drain", pod: pod(30, needing(14*second, "app"), istio), end: deleted},
	{name: "the kubelet restarts while a sidecar's hook is held", pod: pod(60, needing(14*second, "app"), revokingVault), end: evicted},
}

var whileTheKubeletHangs = []podCase{
	{name: "the kubelet hangs for 12 s, past the grace", rule: "late-kubelet", pod: pod(8, needing(second, "app")), end: deleted},
	{name: "the kubelet hangs for 12 s, and there are hooks", pod: pod(40, hookedApp, revokingVault, istio), end: deleted},
	{name: "the kubelet hangs for 12 s, and the app needs most of its grace", pod: pod(20, needing(18*second, "app")), end: deleted},
}

var acrossARuntimeRestart = []podCase{
	{name: "the runtime restarts during a drain", pod: pod(40, needing(14*second, "app"), istio), end: deleted},
	{
		// The app's stop fails. Once the helper's has succeeded, the kubelet kills the sandbox.
		name: "the runtime restarts during a drain and a sibling's sleep hook", rule: "sandbox-guard", needs: []Need{}, end: deleted,
		pod: pod(45, needing(28*second, "app"), node.Container{Name: "helper", PreStop: node.SleepHook(18)}),
	},
}

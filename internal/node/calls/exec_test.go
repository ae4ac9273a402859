package calls

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/crishim/crishim/internal/node/pods"
)

func TestJudge(t *testing.T) {
	now, quit, warm := time.Now(), []string{"quit"}, []string{"warm-up"}
	unwatched := pods.Pod{}
	withoutPostStart := pods.Pod{API: pods.Object{Regular: []string{"app"}}}
	withPostStart := pods.Pod{API: pods.Object{Regular: []string{"app"}, ExecPostStart: []string{"app"}}}
	for name, c := range map[string]struct {
		pod     pods.Pod
		age     time.Duration
		command []string
		first   bool
		want    Kind
	}{
		"just after the start":                       {unwatched, time.Second, warm, true, PostStart},
		"a person's, later":                          {unwatched, time.Minute, warm, true, Unknown},
		"a person's, after the hook":                 {unwatched, time.Second, warm, false, Unknown},
		"one command for both hooks, at the start":   {unwatched, time.Millisecond, quit, true, PostStart},
		"one command for both hooks, a second time":  {unwatched, time.Millisecond, quit, false, PreStop},
		"the preStop command, soon after the start":  {unwatched, time.Second, quit, true, PreStop},
		"the spec has a postStart hook, and is late": {withPostStart, time.Minute, quit, true, PostStart},
		"the spec has none":                          {withoutPostStart, time.Millisecond, quit, true, PreStop},
		"the spec has none, so it is a person's":     {withoutPostStart, time.Millisecond, warm, true, Unknown},
	} {
		app := pods.Container{Name: "app", Started: now.Add(-c.age), PreStop: &corev1.LifecycleHandler{Exec: &corev1.ExecAction{Command: quit}}}
		inDoubt := name == "one command for both hooks, at the start"
		if got := judge(now, c.pod, app, c.command, c.first); got.Kind != c.want || got.MayBePreStop != inDoubt {
			t.Errorf("%s: got %+v, want kind %d", name, got, c.want)
		}
	}
}

func TestAnExecIsToldOnceItsContainerIsListed(t *testing.T) {
	exec := Exec{Command: []string{"quit"}}
	listed := pods.Container{PreStop: &corev1.LifecycleHandler{Exec: &corev1.ExecAction{Command: exec.Command}}}
	if exec.In(pods.Container{}) != Unknown || exec.In(listed) != PreStop || (Exec{Kind: PostStart}).In(listed) != PostStart {
		t.Error("only an unknown exec with the hook's command is the preStop hook")
	}
}

package terminate_test

import (
	"testing"
	"time"

	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/internal/pods"
	mem "github.com/crishim/crishim/test/memruntime"
	"github.com/crishim/crishim/test/rig"
)

// The kubelet's calls wait on the socket, so they reach the new process before its watch has listed the pods.
func TestAStopThatComesBeforeTheWatchHasListed(t *testing.T) {
	for name, test := range map[string]struct {
		listedAt, want time.Duration
		grace          []int64
		drain          string
		warnings       int
	}{
		"a delete":                 {listedAt: s, grace: []int64{30}, drain: "true", want: 6 * s},
		"a restart":                {listedAt: s, drain: "true", want: s},
		"an API server that hangs": {listedAt: time.Hour, drain: "true", want: 2 * s, warnings: 1},
		"no drain":                 {listedAt: s, grace: []int64{30}, drain: "false"},
	} {
		t.Run(name, func(t *testing.T) {
			rig.Run(t, "", func(r *rig.Rig) {
				r.Options.Kubeconfig = r.TempDir() + "/missing"
				r.WithKernel(&rig.Kernel{RequestsUntil: 4 * s})
				pod := r.Pod(mem.Pod{Name: "web", Annotations: map[string]string{pods.Drain: test.drain}, Containers: containers{{Name: "app"}}})
				r.Stop()
				r.Start()
				defer time.AfterFunc(test.listedAt, func() { r.Sight(pod, pods.Object{}, test.grace...) }).Stop()
				r.Must(r.StopContainer(r.Context(), pod.IDs["app"], 30))
				r.Expect(times{"app term": test.want})
				if warnings := withCode(r, journal.Warning, journal.BadAnnotation); len(warnings) != test.warnings {
					r.Errorf("the warnings are %+v", warnings)
				}
			})
		})
	}
}

func TestAHookThatComesBeforeTheWatchHasListed(t *testing.T) {
	rig.Run(t, "drain: true", func(r *rig.Rig) {
		r.Options.Kubeconfig = r.TempDir() + "/missing"
		r.WithKernel(&rig.Kernel{RequestsUntil: 4 * s})
		pod := r.Pod(mem.Pod{Name: "web", Containers: containers{{Name: "app", PreStop: script("nginx -s quit", s)}}})
		r.Stop()
		r.Start()
		time.AfterFunc(s, func() { r.Sight(pod, pods.Object{}, 30) })
		r.Must(r.Kubelet.Kill(r.Context(), pod))
		r.Expect(times{"app hook": 6 * s})
	})
}

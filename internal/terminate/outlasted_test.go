package terminate_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/internal/pods"
	mem "github.com/crishim/crishim/test/memruntime"
	"github.com/crishim/crishim/test/rig"
)

// A busy client holds the app for 15 s, and the app then takes 10 s. So it
// outlasts the proxy's hold, though it never waits for the proxy.
func TestAProxyThatWasOutlastedStillDrains(t *testing.T) {
	rig.Run(t, "drain: true", func(r *rig.Rig) {
		r.WithKernel(&rig.Kernel{RequestsUntil: time.Hour})
		for i, name := range []string{"first", "second", "app"} {
			spec := mem.Pod{Name: "web-0", UID: fmt.Sprint(i), Containers: containers{{Name: name, Drain: 10 * s}, {Name: "istio-proxy"}}}
			pod := r.Pod(spec)
			r.Sight(pod, pods.Object{}, 30)
			r.Must(r.Kubelet.Kill(r.Context(), pod))
		}
		r.Expect(times{"app term": 15 * s})
		if cut := withCode(r, journal.Warning, journal.DrainCutShort); len(cut) != 0 {
			r.Errorf("%s got SIGTERM %v after the delete, while requests arrived", cut[0].Container, r.Now()-time.Since(cut[0].Time))
		}
	})
}

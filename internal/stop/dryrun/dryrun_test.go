package dryrun

import (
	"testing"
	"time"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crishim/crishim/internal/config"
	"github.com/crishim/crishim/internal/node/pods"
	"github.com/crishim/crishim/internal/order"
)

// A kubelet that works may be up to 3 s behind a delete.
func TestANativeSidecarOutlivesAContainerInOvertimeWhateverTheKubeletsLag(t *testing.T) {
	d := Deletion{
		Config: config.Default(), At: time.Unix(0, 0), GraceSeconds: 8,
		Pod:   pods.Pod{Annotations: map[string]string{order.StopOrder: "ship"}, API: pods.Object{Regular: []string{"app", "ship"}, Native: []string{"mesh"}}},
		Takes: map[string]Takes{"app": {Exit: 7 * time.Second}, "ship": {Exit: 7 * time.Second}},
	}
	for _, name := range []string{"app", "ship", "mesh"} {
		d.Pod.Containers = append(d.Pod.Containers, pods.Container{ID: name, Name: name, State: cri.ContainerState_CONTAINER_RUNNING, Grace: 8})
	}
	for d.KubeletLag = 0; d.KubeletLag < 3*time.Second; d.KubeletLag += 700 * time.Millisecond {
		courses := d.Run()
		if ship, mesh := courses["ship"], courses["mesh"]; ship.Killed || !mesh.Term.Equal(ship.Exit) {
			t.Errorf("%v late: ship exits at %v, and mesh gets SIGTERM at %v", d.KubeletLag, ship.Exit.Sub(d.At), mesh.Term.Sub(d.At))
		}
	}
}

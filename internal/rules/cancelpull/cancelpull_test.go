package cancelpull_test

import (
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/internal/node/pods"
	mem "github.com/crishim/crishim/test/memruntime"
	"github.com/crishim/crishim/test/rig"
)

func TestAPodThatIsDeletedDuringItsPull(t *testing.T) {
	for name, test := range map[string]struct {
		config, deleted string
		code            codes.Code
		takes           time.Duration
		records         int
	}{
		"is aborted":                {deleted: "web", code: codes.Aborted, takes: 5100 * time.Millisecond, records: 2},
		"runs on when observing":    {config: "mode: observe", deleted: "web", takes: time.Minute, records: 2},
		"runs on with the rule off": {config: "rules: {cancel-pull: off}", deleted: "web", takes: time.Minute},
		"is told apart by its UID":  {deleted: "namesake", takes: time.Minute},
	} {
		t.Run(name, func(t *testing.T) {
			rig.Run(t, test.config, func(r *rig.Rig) {
				r.Runtime.PullTakes = time.Minute
				pod := r.Pod(mem.Pod{Name: "web", UID: "web"})
				time.AfterFunc(5100*time.Millisecond, func() {
					r.Sight(&mem.Pod{Namespace: "default", Name: "web", UID: test.deleted}, pods.Object{}, 30)
				})
				_, err := r.Kubelet.PullImage(r.Context(), &cri.PullImageRequest{SandboxConfig: pod.Config})
				if status.Code(err) != test.code || r.Now() != test.takes {
					r.Errorf("the pull: %v after %v, want %v after %v", err, r.Now(), test.code, test.takes)
				}
				if err := r.Kubelet.Start(r.Context(), pod, mem.Container{Name: "app"}); status.Code(err) != test.code {
					r.Errorf("the start: %v, want %v", err, test.code)
				}
				if records := r.Records(journal.Answered); len(records) != test.records {
					r.Errorf("on record: %+v, want %d", records, test.records)
				}
			})
		})
	}
}

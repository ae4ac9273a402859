package watch

import (
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/crishim/crishim/test/memapi"
)

type labelled struct {
	*testing.T
	*Labeller
	api      memapi.Store
	wanted   atomic.Pointer[Labels]
	failures atomic.Int32
}

func withLabeller(t *testing.T, test func(*labelled)) {
	synctest.Test(t, func(t *testing.T) {
		l := &labelled{T: t}
		l.api.Node.Name, l.api.Node.Labels = "node", map[string]string{"pool": "web"}
		l.wanted.Store(&Labels{Version: "1.0+x", Mode: "observe"})
		l.Labeller = NewLabeller(&l.api, func() Labels { return *l.wanted.Load() }, func(error) { l.failures.Add(1) })
		go l.Labeller.Run(t.Context())
		test(l)
	})
}

// change is as if the watch had seen an edit.
func (l *labelled) change(edit func(labels map[string]string)) {
	l.api.Lock()
	defer l.api.Unlock()
	edit(l.api.Node.Labels)
	l.Saw(&l.api.Node, false)
}

func (l *labelled) expect(after time.Duration, mostWrites int, labels string) {
	l.Helper()
	time.Sleep(after)
	l.api.Lock()
	defer l.api.Unlock()
	if got := strings.ReplaceAll(fmt.Sprint(l.api.Node.Labels), "crishim.io/", ""); l.api.Writes > mostWrites || got != "map["+labels+"]" {
		l.Errorf("%s after %d writes, want %s after %d", got, l.api.Writes, labels, mostWrites)
	}
}

func nothing(map[string]string) {}

func TestLabelsAreWrittenOnlyOnADifference(t *testing.T) {
	withLabeller(t, func(l *labelled) {
		l.Reconsider()
		l.expect(time.Hour, 0, "pool:web")
		l.change(nothing)
		l.expect(time.Second, 1, "mode:observe version:1.0_x pool:web")
		l.Reconsider()
		l.expect(time.Hour, 1, "mode:observe version:1.0_x pool:web")
		l.change(nothing)
		l.expect(time.Hour, 1, "mode:observe version:1.0_x pool:web")

		l.wanted.Store(&Labels{"2", "enforce", "ns.r\n"})
		l.Reconsider()
		l.expect(time.Second, 2, "mode:enforce release:ns.r version:2 pool:web")
		l.change(func(labels map[string]string) { delete(labels, ModeLabel) })
		l.expect(time.Second, 3, "mode:enforce release:ns.r version:2 pool:web")

		for _, node := range []string{"node", "node", "deleted"} {
			if err := Unlabel(l.Context(), &l.api, node); err != nil {
				t.Error(err)
			}
			l.expect(0, 4, "pool:web")
		}
	})
}

func TestLabelsAreNotFoughtOver(t *testing.T) {
	withLabeller(t, func(l *labelled) {
		for range 3600 {
			l.change(func(labels map[string]string) { clear(labels) })
			time.Sleep(time.Second)
		}
		l.expect(maxLabelPause, 22, "mode:observe version:1.0_x")
	})
}

func TestAFailedLabelIsToldOnceAndTriedAgain(t *testing.T) {
	withLabeller(t, func(l *labelled) {
		l.api.Before = func(*http.Request) int { return http.StatusForbidden }
		l.change(nothing)
		l.expect(time.Hour, 21, "pool:web")
		l.change(func(map[string]string) { l.api.Before = nil })
		if l.expect(maxLabelPause, 22, "mode:observe version:1.0_x pool:web"); l.failures.Load() != 1 {
			t.Errorf("told %d times", l.failures.Load())
		}
	})
}

func TestAnyVersionFitsALabel(t *testing.T) {
	for _, version := range []string{"v0.0.0-20261225191608-ab6759a1b2c3+dirty", "1.0~rc1", "(devel)", strings.Repeat("1.", 40)} {
		if value := labelValue(version); value == "" || validation.IsValidLabelValue(value) != nil {
			t.Errorf("%q became %q", version, value)
		}
	}
}

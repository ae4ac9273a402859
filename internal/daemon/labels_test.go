package daemon

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kubewatch "k8s.io/apimachinery/pkg/watch"

	"github.com/crishim/crishim/internal/config"
	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/internal/node/watch"
	"github.com/crishim/crishim/internal/version"
	"github.com/crishim/crishim/test/memapi"
)

// runLabelled starts crishim beside an API server that has a bare Node, and returns how to wait for a mode.
func runLabelled(t *testing.T, launch Launch, configText string, reload chan os.Signal) (expect func(mode string)) {
	api, written := memapi.New(), make(chan map[string]string, 10)
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var patch corev1.Node
		if r.Method != http.MethodPatch {
			api.ServeHTTP(w, r)
		} else if json.NewDecoder(r.Body).Decode(&patch) == nil && strings.HasSuffix(r.URL.Path, "/nodes/worker") {
			written <- patch.Labels
		}
	}))
	t.Cleanup(server.Close)
	options, dir := &launch.Options, launch.Options.StateDir
	options.Kubeconfig, options.NodeName, options.ConfigFile, options.ObserveOnBadConfig = dir+"/kubeconfig", "worker", dir+"/config.yaml", true
	must(t, errors.Join(os.WriteFile(options.Kubeconfig, memapi.Kubeconfig(server.URL, ""), 0o600),
		os.WriteFile(options.ConfigFile, []byte(configText), 0o600), os.WriteFile(dir+"/"+ReleaseFile, []byte("ns.name\n"), 0o600)))

	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error)
	go func() { done <- runCounted(ctx, launch, reload) }()
	t.Cleanup(func() { cancel(); must(t, <-done) })
	go api.Send(kubewatch.Added, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "worker"}})
	return func(mode string) {
		t.Helper()
		select {
		case got := <-written:
			if got[watch.ModeLabel] != mode || got[watch.VersionLabel] != version.String() || got[watch.ReleaseLabel] != "ns.name" {
				t.Errorf("%v, want the mode %s", got, mode)
			}
		case <-time.After(30 * time.Second):
			t.Fatalf("the Node was not labelled %s", mode)
		}
	}
}

func TestTheNodeShowsTheModeInForceAndFollowsAReload(t *testing.T) {
	launch, reload := activated(t), make(chan os.Signal)
	expect := runLabelled(t, launch, "{mode: enforce, typo: 1}", reload)
	expect("observe")
	must(t, os.WriteFile(launch.Options.StateDir+"/config.yaml", []byte("{mode: observe, namespaces: {shop: enforce}}"), 0o600))
	reload <- syscall.SIGHUP
	expect("mixed")
}

func TestTheNodeShowsARelay(t *testing.T) {
	launch := activated(t)
	launch.Refused = errors.New("unknown flag")
	for range MaxFailedStarts {
		_ = runCounted(t.Context(), launch, nil)
	}
	runLabelled(t, launch, "mode: enforce", nil)("relay")
}

func TestTheModeMetricHasTheNodeAndItsFirstEntries(t *testing.T) {
	text := "mode: observe\nnamespaces:\n  a-shop: enforce\n"
	for i := range 100 {
		text += fmt.Sprintf("  team-%d: {}\n", i)
	}
	cfg, err := config.Parse([]byte(text), RuleNames())
	must(t, err)
	options := testOptions(t)
	options.MetricsAddress, options.CallLog = "unused", journal.Files(options.StateDir, cfg.JournalMiB)
	runtime, _, err := dial(options)
	must(t, err)
	defer runtime.Close()
	d := New(options, cfg, runtime.Call)
	defer d.Close()
	page := httptest.NewRecorder()
	d.metrics.Handler().ServeHTTP(page, httptest.NewRequest(http.MethodGet, "/", nil))
	for series, want := range map[string]int{`{entry="",mode="observe"} 1`: 1, `{entry="a-shop",mode="enforce"} 1`: 1, `{`: 51} {
		if got := strings.Count(page.Body.String(), "\ncrishim_mode"+series); got != want {
			t.Errorf("%d of crishim_mode%s, want %d", got, series, want)
		}
	}
}

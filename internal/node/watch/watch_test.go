package watch

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/crishim/crishim/internal/node/pods"
	"github.com/crishim/crishim/test/memapi"
)

// trace is what the server was asked and what the sink was told, in order.
type trace chan string

func (t trace) Sight(s pods.Sighting) {
	if s.Name != "" {
		t <- fmt.Sprintf("%s gone=%v", s.Name, s.Gone)
	}
}

func (t trace) Relisted(present map[string]bool) { t <- fmt.Sprint(len(present), " listed") }

func (t trace) NodeDisrupted(disrupted bool) { t <- fmt.Sprint("disrupted=", disrupted) }

func (t trace) changed(err error) { t <- fmt.Sprint("error: ", err) }

func (t trace) expect(test *testing.T, lines ...string) {
	test.Helper()
	for _, want := range lines {
		select {
		case got := <-t:
			if !strings.HasPrefix(got, want) {
				test.Fatalf("%q, want %q", got, want)
			}
		case <-time.After(time.Minute):
			test.Fatalf("no %q", want)
		}
	}
}

// serve returns a client of a server that lasts as long as the test.
func serve(t *testing.T, handler http.HandlerFunc) *Client {
	server := httptest.NewTLSServer(handler)
	t.Cleanup(server.Close)
	kubeconfig := filepath.Join(t.TempDir(), "kubeconfig")
	if err := os.WriteFile(kubeconfig, memapi.Kubeconfig(server.URL, ""), 0o600); err != nil {
		t.Fatal(err)
	}
	return NewClient(kubeconfig)
}

func TestKarpentersTaintsAreFollowed(t *testing.T) {
	api, heard := memapi.New(), make(trace, 100)
	client := serve(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/api/v1/nodes" || r.FormValue("fieldSelector") != "metadata.name=node" {
			t.Errorf("asked for %s", r.URL)
		}
		api.ServeHTTP(w, r)
	})
	go NewWatch(client, "node", heard, Listeners{}).FollowNode(t.Context())
	for _, key := range []string{"karpenter.sh/disrupted", "other", "karpenter.sh/disruption"} {
		api.Send(watch.Modified, &corev1.Node{Spec: corev1.NodeSpec{Taints: []corev1.Taint{{Key: key}}}})
	}
	heard.expect(t, "disrupted=true", "disrupted=false", "disrupted=true")
}

func TestWholePodsAreHandedOnAlthoughTheNodeIsForbidden(t *testing.T) {
	api, heard := memapi.New(), make(trace, 100)
	client := serve(t, func(w http.ResponseWriter, r *http.Request) {
		if strings.HasSuffix(r.URL.Path, "nodes") {
			http.Error(w, "not yours", http.StatusForbidden)
			return
		}
		api.ServeHTTP(w, r)
	})
	w := NewWatch(client, "node", heard, Listeners{PodsChanged: heard.changed, NodeChanged: heard.changed, Pod: func(pod *corev1.Pod, gone bool) {
		heard <- fmt.Sprint(pod.Status.Reason, " ", gone)
	}})
	go w.FollowPods(t.Context())
	api.Send(watch.Deleted, &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "web"}, Status: corev1.PodStatus{Reason: "Evicted"}})
	heard.expect(t, "0 listed", "error: <nil>", "web gone=true", "Evicted true")
	go w.FollowNode(t.Context())
	if heard.expect(t, "error: not yours"); w.Err() != nil {
		t.Errorf("the watch is down: %v", w.Err())
	}
}

func TestAWatchWhoseConnectionsAreClosedIsDown(t *testing.T) {
	for name, closeIt := range map[string]func(http.ResponseWriter){
		"with no answer":     func(http.ResponseWriter) { panic(http.ErrAbortHandler) },
		"with an empty body": func(w http.ResponseWriter) { w.Header().Set("Content-Type", "application/json") },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			api, heard := memapi.New(), make(trace, 100)
			var watches atomic.Int32
			client := serve(t, func(w http.ResponseWriter, r *http.Request) {
				if r.FormValue("watch") != "" {
					if heard <- "watch"; watches.Add(1) <= 2 {
						closeIt(w)
						return
					}
				}
				api.ServeHTTP(w, r)
			})
			go NewWatch(client, "node", heard, Listeners{PodsChanged: heard.changed}).FollowPods(t.Context())
			heard.expect(t, "0 listed", "error: <nil>", "watch")
			// net/http may repeat a request that failed on a connection it had used before.
			got := <-heard
			if got == "watch" {
				got = <-heard
			} else {
				heard.expect(t, "watch")
			}
			if got != "error: "+errClosedAtOnce.Error() {
				t.Fatal(got)
			}
			heard.expect(t, "watch", "error: <nil>")
		})
	}
}

func TestTheWatchPagesResumesRelistsAndFollowsItsCredentials(t *testing.T) {
	listed := make([]corev1.Pod, pageSize+1)
	for i := range listed {
		listed[i].UID = types.UID(fmt.Sprint(i))
	}
	api, heard := memapi.New(listed...), make(trace, 100)
	api.Paged = true
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.FormValue("fieldSelector") != "spec.nodeName=node" {
			t.Errorf("asked for %s", r.URL)
		}
		if r.FormValue("watch") != "" {
			heard <- "watch from " + r.FormValue("resourceVersion") + " as " + r.Header.Get("Authorization")
		}
		api.ServeHTTP(w, r)
	}))
	defer server.Close()
	kubeconfig := filepath.Join(t.TempDir(), "kubeconfig")
	issue := func(token string) {
		if err := os.WriteFile(kubeconfig, memapi.Kubeconfig(server.URL, token), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	go NewWatch(NewClient(kubeconfig), "node", heard, Listeners{PodsChanged: heard.changed}).FollowPods(ctx)

	heard.expect(t, "error: load the API credentials")
	issue("first")
	heard.expect(t, "51 listed", "error: <nil>", "watch from 1 as Bearer first")

	api.Send(watch.Deleted, &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "web", ResourceVersion: "2"}})
	api.Send(watch.Bookmark, &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "bookmark", ResourceVersion: "3"}})
	issue("second")
	api.Send(watch.Error, &metav1.Status{Status: metav1.StatusFailure, Code: http.StatusInternalServerError, Message: "broken"})
	heard.expect(t, "web gone=true", "error: broken", "watch from 3 as Bearer second", "error: <nil>")

	api.Send(watch.Error, &metav1.Status{Status: metav1.StatusFailure, Code: http.StatusGone, Reason: metav1.StatusReasonExpired})
	heard.expect(t, "51 listed", "watch from 1")
}

func TestEventsArePostedOnceAndRateLimited(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		events := NewEvents(nil, "node", nil)
		post := func(count int, uid func(int) string) (queued int) {
			for i := range count {
				if events.Post(Notice{UID: uid(i)}); len(events.queue) > 0 {
					<-events.queue
					queued++
				}
			}
			return queued
		}
		same := post(10, func(int) string { return "same" })
		burst := post(100, func(i int) string { return fmt.Sprint("a", i) })
		time.Sleep(3 * eventEvery)
		if later := post(100, func(i int) string { return fmt.Sprint("b", i) }); same != 1 || burst != eventBurst-1 || later != 3 {
			t.Errorf("queued %d, %d and %d", same, burst, later)
		}
	})
}

func TestANamedEventThatExistsIsNoFailure(t *testing.T) {
	events := NewEvents(serve(t, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusConflict) }), "node", nil)
	if err := events.create(t.Context(), Notice{Namespace: "shop", Name: "web.1"}); err != nil {
		t.Error(err)
	}
}

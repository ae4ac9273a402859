package apiwatch

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/crishim/crishim/internal/pods"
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
	expect := func(lines ...string) {
		t.Helper()
		for _, want := range lines {
			select {
			case got := <-heard:
				if !strings.HasPrefix(got, want) {
					t.Fatalf("%q, want %q", got, want)
				}
			case <-time.After(time.Minute):
				t.Fatalf("no %q", want)
			}
		}
	}
	kubeconfig := filepath.Join(t.TempDir(), "kubeconfig")
	issue := func(token string) {
		if err := os.WriteFile(kubeconfig, memapi.Kubeconfig(server.URL, token), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	go NewWatch(NewClient(kubeconfig), "node", heard, func(err error) { heard <- fmt.Sprint("error: ", err) }).Run(ctx)

	expect("error: load the API credentials")
	issue("first")
	expect("51 listed", "watch from 1 as Bearer first", "error: <nil>")

	api.Send(watch.Deleted, &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "web", ResourceVersion: "2"}})
	api.Send(watch.Bookmark, &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "bookmark", ResourceVersion: "3"}})
	issue("second")
	api.Send(watch.Error, &metav1.Status{Status: metav1.StatusFailure, Code: http.StatusInternalServerError, Message: "broken"})
	expect("web gone=true", "error: broken", "watch from 3 as Bearer second", "error: <nil>")

	api.Send(watch.Error, &metav1.Status{Status: metav1.StatusFailure, Code: http.StatusGone, Reason: metav1.StatusReasonExpired})
	expect("51 listed", "watch from 1")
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

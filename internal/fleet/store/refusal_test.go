package store

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/crishim/crishim/internal/api"
	"github.com/crishim/crishim/internal/fleet"
	"github.com/crishim/crishim/test/memcluster"
)

var invalid = apierrors.NewInvalid(schema.GroupKind{}, "", nil)

// RoundTrip lets refuseBody see what is written.
func (w *world) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.Body != nil && w.refuseBody != nil {
		body, _ := io.ReadAll(r.Body)
		if err := w.refuseBody(r.URL.Path, string(body)); err != nil {
			var refusing memcluster.Cluster
			refusing.Refuse(func(memcluster.Request) *apierrors.StatusError { return err })
			return refusing.RoundTrip(r)
		}
		r.Body = io.NopCloser(bytes.NewReader(body))
	}
	return w.Cluster.RoundTrip(r)
}

func TestARefusedEndingTakesNoOtherWithIt(t *testing.T) {
	for _, refusal := range []*apierrors.StatusError{
		invalid, apierrors.NewRequestEntityTooLargeError(""), apierrors.NewForbidden(schema.GroupResource{}, "", io.EOF), apierrors.NewBadRequest("a webhook"),
	} {
		for _, resource := range []string{fleet.PodEndings, fleet.Summaries} {
			t.Run(fmt.Sprint(refusal.Status().Code, " for ", resource), func(t *testing.T) {
				inWorld(t, func(w *world) {
					w.refuseBody = func(path, body string) *apierrors.StatusError {
						if strings.Contains(path, resource) && strings.Contains(body, "spoilt") {
							return refusal
						}
						return nil
					}
					want := map[string]fleet.Progress{"web-0": fleet.Written, "spoilt": fleet.Dropped, "web-1": fleet.Written, "web-2": fleet.Written}
					for _, pod := range []string{"web-0", "spoilt", "web-1", "web-2"} {
						e := killed(pod)
						if pod == "spoilt" { // so that the summary has it in full
							e.Cause.Code = api.EvictedByAPI
						}
						_, _ = w.offer("a", fleet.Delivery{ID: pod, Ending: e})
					}
					time.Sleep(refusedFor + time.Minute)
					kept := fmt.Sprint(w.kept())
					for pod, progress := range want {
						if got := w.store.inbox.progress(key{"a", pod}); got != progress || (progress == fleet.Written && !strings.Contains(kept, pod)) {
							t.Errorf("%s is %s, and has a PodEnding: %v", pod, got, strings.Contains(kept, pod))
						}
					}
					if summaries := memcluster.All[api.EndingSummary](&w.Cluster, fleet.Summaries); len(summaries) != 1 || summaries[0].Summary.Hours[0].Counts["cause/deleted"] != 3 {
						t.Error("the summary does not count each of the others once")
					}
				})
			})
		}
	}
}

func TestAPodEndingIsTriedAgainThoughItsSummaryIsRefused(t *testing.T) {
	inWorld(t, func(w *world) {
		back := time.Now().Add(3 * time.Second)
		w.refuseBody = func(path, _ string) *apierrors.StatusError {
			if strings.Contains(path, fleet.Summaries) {
				return invalid
			} else if time.Now().Before(back) {
				return apierrors.NewServiceUnavailable("not now")
			}
			return nil
		}
		if _, err := w.offer("a", fleet.Delivery{ID: "1", Ending: killed("web-0")}); err != nil || len(w.kept()) != 1 {
			t.Errorf("it is lost: %v", err)
		}
	})
}

func TestEachEndingWaitsItsOwnHourForAQuota(t *testing.T) {
	inWorld(t, func(w *world) {
		raised := time.Now().Add(refusedFor * 5 / 4)
		w.refuseBody = func(string, string) *apierrors.StatusError {
			if time.Now().Before(raised) {
				return apierrors.NewForbidden(schema.GroupResource{}, "", io.EOF)
			}
			return nil
		}
		for _, pod := range []string{"early", "late"} {
			_, _ = w.offer("a", fleet.Delivery{ID: pod, Ending: killed(pod)})
			time.Sleep(refusedFor * 3 / 4)
		}
		if kept := w.kept(); len(kept) != 1 || kept[0].Ending.Pod != "late" {
			t.Errorf("it keeps %+v", kept)
		}
	})
}

package watch

import (
	"fmt"
	"net/http"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

func TestAStaleCacheDoesNotUndoAPause(t *testing.T) {
	client := serve(t, func(w http.ResponseWriter, r *http.Request) {
		if r.FormValue("watch") != "" {
			<-r.Context().Done()
			return
		}
		annotations := fmt.Sprintf(`{%q: "now"}`, PausedAnnotation)
		if r.FormValue("resourceVersion") == "0" { // any version will do
			annotations = "{}"
		}
		w.Header().Set("Content-Type", "application/json")
		_, _ = fmt.Fprintf(w, `{"apiVersion": "v1", "kind": "ConfigMapList", "metadata": {"resourceVersion": "1"}, "items": [{"metadata": {"annotations": %s}}]}`, annotations)
	})
	heard := make(trace, 100)
	go Release("ns.r").Follow(t.Context(), client, func(object *corev1.ConfigMap) { heard <- "paused=" + object.Annotations[PausedAnnotation] }, func() {})
	heard.expect(t, "paused=now")
}

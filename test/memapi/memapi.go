// Package memapi is as much of an API server as the watch and the installer need.
package memapi

import (
	"encoding/json"
	"fmt"
	"net/http"
	"path"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
)

// API lists its pods and no Node, and passes on events to whoever watches.
type API struct {
	// Paged makes it heed a list's limit, which an API server's cache does not.
	Paged bool

	pods                  []corev1.Pod
	podEvents, nodeEvents chan metav1.WatchEvent
}

// New returns a server that lists pods.
func New(pods ...corev1.Pod) *API {
	return &API{pods: pods, podEvents: make(chan metav1.WatchEvent), nodeEvents: make(chan metav1.WatchEvent)}
}

// Kubeconfig returns a file for a server, with a bearer token.
func Kubeconfig(url, token string) []byte {
	return fmt.Appendf(nil, `{"apiVersion": "v1", "kind": "Config", "current-context": "t",
  "clusters": [{"name": "t", "cluster": {"server": %q, "insecure-skip-tls-verify": true}}],
  "users": [{"name": "t", "user": {"token": %q}}], "contexts": [{"name": "t", "context": {"cluster": "t", "user": "t"}}]}`, url, token)
}

// Send waits for a watcher, and gives it a *Node, a *Pod, or to the pods' watcher a *Status with watch.Error.
func (a *API) Send(kind watch.EventType, object runtime.Object) {
	name, events := "Pod", a.podEvents
	switch object.(type) {
	case *metav1.Status:
		name = "Status"
	case *corev1.Node:
		name, events = "Node", a.nodeEvents
	}
	object.GetObjectKind().SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind(name))
	events <- metav1.WatchEvent{Type: string(kind), Object: runtime.RawExtension{Object: object}}
}

func (a *API) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	events, list := a.podEvents, any(corev1.NodeList{
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "NodeList"}, ListMeta: metav1.ListMeta{ResourceVersion: "1"},
	})
	if path.Base(r.URL.Path) == "nodes" {
		events = a.nodeEvents
	} else {
		list = a.page(r)
	}
	if r.FormValue("watch") == "" {
		_ = json.NewEncoder(w).Encode(list)
		return
	}
	for ended := false; !ended; {
		w.(http.Flusher).Flush()
		select {
		case event := <-events:
			ended = json.NewEncoder(w).Encode(event) != nil || event.Type == string(watch.Error)
		case <-r.Context().Done():
			return
		}
	}
}

func (a *API) page(r *http.Request) corev1.PodList {
	from, _ := strconv.Atoi(r.FormValue("continue"))
	list := corev1.PodList{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "PodList"}, Items: a.pods[from:]}
	if limit, _ := strconv.Atoi(r.FormValue("limit")); a.Paged && limit > 0 && limit < len(list.Items) {
		list.Items, list.Continue = list.Items[:limit], strconv.Itoa(from+limit)
	}
	list.ResourceVersion = "1"
	return list
}

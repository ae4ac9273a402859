package controller

import (
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/crishim/crishim/internal/fleet"
	"github.com/crishim/crishim/test/memcluster"
)

// fixedReplies are what a controller needs beyond memcluster: discovery, and one agent on the node a.
var fixedReplies = map[string]string{
	"/api":          `{"versions": ["v1"]}`,
	"/apis":         `{"groups": []}`,
	"/api/v1":       `{"groupVersion": "v1", "resources": [{"name": "nodes", "kind": "Node"}, {"name": "pods", "kind": "Pod", "namespaced": true}]}`,
	"/apis/apps/v1": `{"groupVersion": "apps/v1"}`,
	"/api/v1/nodes": `{"apiVersion": "v1", "kind": "NodeList"}`,
	"/api/v1/namespaces/crishim/pods": `{"apiVersion": "v1", "kind": "PodList", "items": [
		{"metadata": {"namespace": "crishim", "name": "agent", "uid": "1"}, "spec": {"nodeName": "a"}}]}`,
	"/apis/authentication.k8s.io/v1/tokenreviews": `{"status": {"authenticated": true, "audiences": ["crishim-controller"], "user": {
		"username": "system:serviceaccount:crishim:crishim-agent",
		"extra": {"authentication.kubernetes.io/pod-name": ["agent"], "authentication.kubernetes.io/pod-uid": ["1"]}}}}`,
}

// cluster is an API server that whole controllers can run against. A user's token is its name.
type cluster struct {
	memcluster.Cluster
	url string

	mu       sync.Mutex
	requests map[string][]string
}

func newCluster(t *testing.T) *cluster {
	c := &cluster{requests: map[string][]string{}}
	server := httptest.NewServer(c)
	t.Cleanup(server.Close)
	c.url = server.URL
	return c
}

func (c *cluster) configOf(user string) *rest.Config {
	return &rest.Config{Host: c.url, BearerToken: user, ContentConfig: rest.ContentConfig{ContentType: "application/json"}}
}

// requestsOf returns the method and path of each. Of a Lease's path it has only "leases".
func (c *cluster) requestsOf(user string) []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.requests[user])
}

func (c *cluster) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	user, path := strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer "), r.URL.Path
	if strings.Contains(path, "/leases") {
		path = "leases"
	}
	c.mu.Lock()
	c.requests[user] = append(c.requests[user], r.Method+" "+path)
	c.mu.Unlock()

	w.Header().Set("Content-Type", "application/json")
	switch query := r.URL.Query(); {
	case query.Has("sendInitialEvents"): // the client lists instead
		w.WriteHeader(http.StatusBadRequest)
	case query.Has("watch"):
		<-r.Context().Done()
	case fixedReplies[path] != "":
		_, _ = io.WriteString(w, fixedReplies[path])
	case r.Method == http.MethodPatch && strings.Contains(path, "/configmaps/"):
		announced := corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "crishim", Name: fleet.ControllerMap("crishim")}}
		_ = json.NewDecoder(r.Body).Decode(&announced)
		c.Put("configmaps", announced)
	default:
		reply, _ := c.RoundTrip(r)
		defer reply.Body.Close()
		w.WriteHeader(reply.StatusCode)
		_, _ = io.Copy(w, reply.Body)
	}
}

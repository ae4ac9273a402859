// Package memcluster is an API server in memory, with as much as the agent and the kubectl
// plugin use. It needs no socket, and so runs on a fake clock.
package memcluster

import (
	"encoding/json"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
)

// Request is what one was for.
type Request struct {
	Method, Namespace, Resource, Name string
}

// Cluster is safe for concurrent use. The zero value is ready.
type Cluster struct {
	mu sync.Mutex
	// objects is by resource, and then by NAMESPACE/NAME.
	objects map[string]map[string]*unstructured.Unstructured
	version int
	refuse  func(Request) *apierrors.StatusError
}

// Config reaches the cluster.
func (c *Cluster) Config() *rest.Config {
	return &rest.Config{Host: "http://cluster.invalid", Transport: c}
}

// Refuse has each request fail for which refuse returns an error. nil ends that.
func (c *Cluster) Refuse(refuse func(Request) *apierrors.StatusError) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.refuse = refuse
}

// Put stores an object.
func (c *Cluster) Put(resource string, object any) {
	data, _ := json.Marshal(object)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.store(resource, decode(data))
}

// All returns a resource's objects, by namespace and name.
func All[T any](c *Cluster, resource string) (all []T) {
	c.mu.Lock()
	defer c.mu.Unlock()
	data, _ := json.Marshal(c.list(Request{Resource: resource}, ""))
	_ = json.Unmarshal(data, &all)
	return all
}

var apiPath = regexp.MustCompile(`^/(?:api|apis/[^/]+)/[^/]+(?:/namespaces/([^/]+))?/([^/]+)(?:/([^/]+))?$`)

// RoundTrip serves a request.
func (c *Cluster) RoundTrip(r *http.Request) (*http.Response, error) {
	var body []byte
	if r.Body != nil {
		body, _ = io.ReadAll(r.Body)
	}
	parts, reply := apiPath.FindStringSubmatch(r.URL.Path), httptest.NewRecorder()
	reply.Header().Set("Content-Type", "application/json")
	c.mu.Lock()
	defer c.mu.Unlock()
	answer, err := c.serve(Request{r.Method, parts[1], parts[2], parts[3]}, r, decode(body))
	if err != nil {
		status := err.Status()
		status.TypeMeta = metav1.TypeMeta{APIVersion: "v1", Kind: "Status"}
		reply.WriteHeader(int(status.Code))
		answer = status
	}
	encodeErr := json.NewEncoder(reply).Encode(answer)
	return reply.Result(), encodeErr
}

func (c *Cluster) serve(r Request, raw *http.Request, sent *unstructured.Unstructured) (any, *apierrors.StatusError) {
	var refused *apierrors.StatusError
	if c.refuse != nil {
		refused = c.refuse(r)
	}
	if r.Method == http.MethodPost {
		r.Name = sent.GetName()
	}
	kind, key := schema.GroupResource{Resource: r.Resource}, r.Namespace+"/"+r.Name
	switch old := c.objects[r.Resource][key]; {
	case r.Resource == "selfsubjectaccessreviews":
		return map[string]any{"status": map[string]bool{"allowed": refused == nil}}, nil
	case refused != nil:
		return nil, refused
	case r.Method == http.MethodGet && r.Name == "":
		return c.page(r, raw), nil
	case r.Method == http.MethodPost && old != nil:
		return nil, apierrors.NewAlreadyExists(kind, r.Name)
	case r.Method != http.MethodPost && old == nil:
		return nil, apierrors.NewNotFound(kind, r.Name)
	case r.Method == http.MethodGet:
		return old.Object, nil
	case r.Method == http.MethodDelete:
		delete(c.objects[r.Resource], key)
		return old.Object, nil
	case r.Method == http.MethodPut && old.GetResourceVersion() != sent.GetResourceVersion():
		return nil, apierrors.NewConflict(kind, r.Name, io.EOF)
	}
	sent.SetNamespace(r.Namespace)
	c.store(r.Resource, sent)
	return sent.Object, nil
}

func (c *Cluster) store(resource string, object *unstructured.Unstructured) {
	if c.objects == nil {
		c.objects = map[string]map[string]*unstructured.Unstructured{}
	}
	if c.objects[resource] == nil {
		c.objects[resource] = map[string]*unstructured.Unstructured{}
	}
	c.version++
	object.SetResourceVersion(strconv.Itoa(c.version))
	c.objects[resource][object.GetNamespace()+"/"+object.GetName()] = object
}

// list takes a selector of one KEY=VALUE or !KEY.
func (c *Cluster) list(r Request, selector string) (items []map[string]any) {
	label, value, _ := strings.Cut(strings.TrimPrefix(selector, "!"), "=")
	for _, key := range slices.Sorted(maps.Keys(c.objects[r.Resource])) {
		if object := c.objects[r.Resource][key]; (r.Namespace == "" || strings.HasPrefix(key, r.Namespace+"/")) && (label == "" || object.GetLabels()[label] == value) {
			items = append(items, object.Object)
		}
	}
	return items
}

func (c *Cluster) page(r Request, raw *http.Request) any {
	query := raw.URL.Query()
	from, _ := strconv.Atoi(query.Get("continue"))
	items, meta := c.list(r, query.Get("labelSelector")), metav1.ListMeta{}
	items = items[min(from, len(items)):]
	if limit, _ := strconv.Atoi(query.Get("limit")); limit > 0 && limit < len(items) {
		items, meta = items[:limit], metav1.ListMeta{Continue: strconv.Itoa(from + limit), RemainingItemCount: new(int64(len(items) - limit))}
	}
	return map[string]any{"metadata": meta, "items": items}
}

func decode(data []byte) *unstructured.Unstructured {
	var object unstructured.Unstructured
	_ = json.Unmarshal(data, &object.Object)
	return &object
}

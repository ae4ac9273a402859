package memapi

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"path"
	"strconv"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
)

// Store has one Node, one DaemonSet and ConfigMaps. Its clients use no socket,
// and so work under a fake clock. Hold its lock to use its fields while they run.
type Store struct {
	sync.Mutex
	Node       corev1.Node
	DaemonSet  metav1.PartialObjectMetadata
	ConfigMaps map[string]corev1.ConfigMap
	// Writes counts the requests that are not reads.
	Writes int
	// Before, if set, sees each request with the lock held. A code other than 0 fails it.
	Before func(*http.Request) (code int)
}

var codecs = sync.OnceValue(func() runtime.NegotiatedSerializer {
	scheme := runtime.NewScheme()
	_ = corev1.AddToScheme(scheme) // fails only for a scheme that has other types
	return serializer.NewCodecFactory(scheme).WithoutConversion()
})

// REST returns a client of core/v1.
func (s *Store) REST() (*rest.RESTClient, error) {
	return rest.RESTClientFor(&rest.Config{Host: "api.invalid", APIPath: "/api", QPS: -1, Transport: s, ContentConfig: rest.ContentConfig{
		GroupVersion: &corev1.SchemeGroupVersion, NegotiatedSerializer: codecs(),
	}})
}

// RoundTrip answers a request.
func (s *Store) RoundTrip(r *http.Request) (*http.Response, error) {
	s.Lock()
	defer s.Unlock()
	if r.Method != http.MethodGet {
		s.Writes++
	}
	var (
		object any
		code   int
	)
	if s.Before != nil {
		code = s.Before(r)
	}
	if code == 0 {
		object, code = s.answer(r)
	}
	reply := httptest.NewRecorder()
	reply.Header().Set("Content-Type", "application/json")
	reply.WriteHeader(code)
	if object != nil {
		_ = json.NewEncoder(reply).Encode(object)
	}
	return reply.Result(), r.Context().Err()
}

// answer gives a failure no body, from which a client makes the usual error.
func (s *Store) answer(r *http.Request) (object any, code int) {
	resource, name := path.Base(path.Dir(r.URL.Path)), path.Base(r.URL.Path)
	switch {
	case resource == "daemonsets":
		return s.DaemonSet, http.StatusOK
	case resource == "nodes" && name != s.Node.Name:
		return nil, http.StatusNotFound
	case resource == "nodes" && r.Method == http.MethodPatch:
		return nil, s.patchNode(r)
	case resource == "nodes":
		return s.Node, http.StatusOK
	case r.Method == http.MethodPost:
		return nil, s.createConfigMap(r)
	}
	stored, ok := s.ConfigMaps[name]
	if !ok {
		return nil, http.StatusNotFound
	}
	if r.Method == http.MethodDelete {
		var options metav1.DeleteOptions
		if _ = json.NewDecoder(r.Body).Decode(&options); options.Preconditions != nil && *options.Preconditions.UID != stored.UID {
			return nil, http.StatusConflict
		}
		delete(s.ConfigMaps, name)
	}
	return stored, http.StatusOK
}

func (s *Store) createConfigMap(r *http.Request) (code int) {
	var made corev1.ConfigMap
	if json.NewDecoder(r.Body).Decode(&made) != nil {
		return http.StatusBadRequest
	}
	if _, ok := s.ConfigMaps[made.Name]; ok {
		return http.StatusConflict
	}
	made.UID, made.CreationTimestamp = types.UID(strconv.Itoa(s.Writes)), metav1.NewTime(time.Now())
	s.ConfigMaps[made.Name] = made
	return http.StatusCreated
}

// patchNode takes a merge patch of labels and taints.
func (s *Store) patchNode(r *http.Request) (code int) {
	var patch struct {
		Metadata struct {
			ResourceVersion string
			Labels          map[string]*string
		}
		Spec *corev1.NodeSpec
	}
	if json.NewDecoder(r.Body).Decode(&patch) != nil {
		return http.StatusBadRequest
	}
	if version := patch.Metadata.ResourceVersion; version != "" && version != s.Node.ResourceVersion {
		return http.StatusConflict
	}
	for key, value := range patch.Metadata.Labels {
		if delete(s.Node.Labels, key); value != nil {
			metav1.SetMetaDataLabel(&s.Node.ObjectMeta, key, *value)
		}
	}
	if patch.Spec != nil {
		s.Node.Spec.Taints = patch.Spec.Taints
	}
	return http.StatusOK
}

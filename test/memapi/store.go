package memapi

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"path"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/rest"
)

// Store has one Node. Its clients use no socket,
// and so work under a fake clock. Hold its lock to use its fields while they run.
type Store struct {
	sync.Mutex
	Node corev1.Node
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
	switch {
	case path.Base(r.URL.Path) != s.Node.Name:
		return nil, http.StatusNotFound
	case r.Method == http.MethodPatch:
		return nil, s.patchNode(r)
	}
	return s.Node, http.StatusOK
}

// patchNode takes a merge patch of labels.
func (s *Store) patchNode(r *http.Request) (code int) {
	var patch struct {
		Metadata struct {
			Labels map[string]*string
		}
	}
	if json.NewDecoder(r.Body).Decode(&patch) != nil {
		return http.StatusBadRequest
	}
	for key, value := range patch.Metadata.Labels {
		if delete(s.Node.Labels, key); value != nil {
			metav1.SetMetaDataLabel(&s.Node.ObjectMeta, key, *value)
		}
	}
	return http.StatusOK
}

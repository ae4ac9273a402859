package fleet

import (
	"cmp"
	"context"
	"encoding/json"
	"net/http"
	"strconv"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/rest"

	"github.com/crishim/crishim/internal/api"
)

const (
	pageSize = 250
	// MetadataOnly is an Accept header that leaves out all of a list's items but their metadata.
	MetadataOnly = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"
)

// Client speaks JSON to the API server. client-go's typed clients would cost every node
// the memory of all API groups. It is safe for concurrent use.
type Client struct{ *rest.RESTClient }

// NewClient sets no limit on the rate: its users have their own.
func NewClient(config *rest.Config) (Client, error) {
	scheme := runtime.NewScheme()
	metav1.AddToGroupVersion(scheme, schema.GroupVersion{Version: "v1"}) // for the server's errors
	config = rest.CopyConfig(config)
	config.NegotiatedSerializer, config.QPS = serializer.NewCodecFactory(scheme).WithoutConversion(), -1
	client, err := rest.UnversionedRESTClientFor(config)
	return Client{client}, err
}

// At begins a request for a resource in a group such as "v1" or "apps/v1". An empty namespace means all, or none.
func (c Client) At(method, group, namespace, resource string) *rest.Request {
	prefix := "/apis"
	if group == "v1" {
		prefix = "/api"
	}
	request := c.Verb(method).AbsPath(prefix, group).NamespaceIfScoped(namespace, namespace != "").Resource(resource)
	if method != http.MethodGet {
		request.MaxRetries(0).SetHeader("Content-Type", runtime.ContentTypeJSON) // a retry would be a write that nothing paces
	}
	return request
}

// Send sends a request with a body and decodes the reply. Either may be nil.
func Send(ctx context.Context, request *rest.Request, body, reply any) error {
	if body != nil {
		data, err := json.Marshal(body)
		if err != nil {
			return err
		}
		request.Body(data)
	}
	result := request.Do(ctx)
	data, _ := result.Raw()
	if err := result.Error(); err != nil || reply == nil {
		return err
	}
	return json.Unmarshal(data, reply)
}

type list[T any] struct {
	metav1.ListMeta `json:"metadata"`
	Items           []T `json:"items"`
}

// Each visits the items of a list, a page at a time.
func Each[T any](ctx context.Context, request func() *rest.Request, visit func(T)) error {
	for next := ""; ; {
		var page list[T]
		if err := Send(ctx, request().Param("limit", strconv.Itoa(pageSize)).Param("continue", next), nil, &page); err != nil {
			return err
		}
		for _, item := range page.Items {
			visit(item)
		}
		if next = page.Continue; next == "" {
			return nil
		}
	}
}

// PodEndings begins a request for those of a namespace, or of all.
func (c Client) PodEndings(method, namespace string) *rest.Request {
	return c.At(method, api.GroupVersion, namespace, "podendings")
}

// Kept returns a workload's objects from the server's cache. If that is stale, Store meets a conflict.
func (c Client) Kept(ctx context.Context, namespace, workload string) ([]api.PodEnding, error) {
	var kept list[api.PodEnding]
	request := c.PodEndings(http.MethodGet, namespace).Param("labelSelector", workloadLabel+"="+stem(workload)).Param("resourceVersion", "0")
	err := Send(ctx, request, nil, &kept)
	return kept.Items, err
}

// Count returns how many objects there are in all.
func (c Client) Count(ctx context.Context) (int, error) {
	var first list[struct{}]
	err := Send(ctx, c.PodEndings(http.MethodGet, "").Param("limit", "1").SetHeader("Accept", MetadataOnly), nil, &first)
	return len(first.Items) + int(*cmp.Or(first.RemainingItemCount, new(int64))), err
}

// Store writes what Place returned.
func (c Client) Store(ctx context.Context, object *api.PodEnding) error {
	if object.ResourceVersion == "" {
		return Send(ctx, c.PodEndings(http.MethodPost, object.Namespace), object, nil)
	}
	return Send(ctx, c.PodEndings(http.MethodPut, object.Namespace).Name(object.Name), object, nil)
}

// Remove deletes an object, unless it has changed since it was read.
func (c Client) Remove(ctx context.Context, object metav1.ObjectMeta) error {
	return Send(ctx, c.PodEndings(http.MethodDelete, object.Namespace).Name(object.Name), metav1.DeleteOptions{
		TypeMeta:      metav1.TypeMeta{APIVersion: "v1", Kind: "DeleteOptions"},
		Preconditions: &metav1.Preconditions{ResourceVersion: &object.ResourceVersion},
	}, nil)
}

// Announce posts a notice's Event.
func (c Client) Announce(ctx context.Context, n Notice, node string) error {
	return Send(ctx, c.At(http.MethodPost, "v1", n.Namespace, "events"), n.event(node), nil)
}

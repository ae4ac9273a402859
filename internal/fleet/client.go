package fleet

import (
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
		request.MaxRetries(0).SetHeader("Content-Type", runtime.ContentTypeJSON) // its users have their own retries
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

// Own begins a request for one of crishim's resources, in a namespace or in all.
func (c Client) Own(method, namespace, resource string) *rest.Request {
	return c.At(method, api.GroupVersion, namespace, resource)
}

// Kept returns a workload's PodEndings.
func (c Client) Kept(ctx context.Context, namespace, workload string) ([]api.PodEnding, error) {
	var kept list[api.PodEnding]
	err := Send(ctx, c.Own(http.MethodGet, namespace, PodEndings).Param("labelSelector", workloadLabel+"="+stem(workload)), nil, &kept)
	return kept.Items, err
}

// Store creates one of crishim's objects, or replaces it if it has a resource version.
func (c Client) Store(ctx context.Context, resource string, object metav1.Object) error {
	if object.GetResourceVersion() == "" {
		return Send(ctx, c.Own(http.MethodPost, object.GetNamespace(), resource), object, nil)
	}
	return Send(ctx, c.Own(http.MethodPut, object.GetNamespace(), resource).Name(object.GetName()), object, nil)
}

// Remove deletes an object, unless it has changed since it was read.
func (c Client) Remove(ctx context.Context, resource string, object metav1.ObjectMeta) error {
	return Send(ctx, c.Own(http.MethodDelete, object.Namespace, resource).Name(object.Name), metav1.DeleteOptions{
		TypeMeta:      metav1.TypeMeta{APIVersion: "v1", Kind: "DeleteOptions"},
		Preconditions: &metav1.Preconditions{ResourceVersion: &object.ResourceVersion},
	}, nil)
}

// Announce posts a notice's Event.
func (c Client) Announce(ctx context.Context, n Notice, node string) error {
	return Send(ctx, c.At(http.MethodPost, "v1", n.Namespace, "events"), n.event(node), nil)
}

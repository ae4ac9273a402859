package watch

import (
	"fmt"
	"net/http"
	"net/url"
	"reflect"
	"sync"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

// Client reaches the API server's core/v1 through a kubeconfig file. It is safe
// for concurrent use.
type Client struct {
	kubeconfig string
	scheme     *runtime.Scheme

	mu     sync.Mutex
	latest *connection
}

// connection is a client for one set of credentials. client-go closes the
// connections of a client that nobody holds, so this is kept.
type connection struct {
	config *rest.Config
	rest   *rest.RESTClient
	// user is whom the API server takes the credentials for, once that is known.
	user atomic.Pointer[string]
}

// NewClient does not read the file yet: on a new node, the kubelet writes its
// kubeconfig only after crishim has started.
func NewClient(kubeconfig string) *Client {
	// client-go's own scheme has every API group, and costs their memory.
	scheme := runtime.NewScheme()
	_ = corev1.AddToScheme(scheme) // fails only for a scheme that has other types
	return &Client{kubeconfig: kubeconfig, scheme: scheme}
}

// REST reads the kubeconfig and its certificates anew, which is how rotation is
// followed. It returns the same client for as long as they stay the same.
func (c *Client) REST() (*rest.RESTClient, error) {
	conn, err := c.connection()
	if err != nil {
		return nil, err
	}
	return conn.rest, nil
}

func (c *Client) connection() (*connection, error) {
	loaded, err := c.config()
	if err != nil {
		return nil, fmt.Errorf("load the API credentials: %w", err)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.latest != nil && sameAccess(c.latest.config, loaded) {
		return c.latest, nil
	}
	config := rest.CopyConfig(loaded)
	config.APIPath, config.GroupVersion, config.UserAgent = "/api", &corev1.SchemeGroupVersion, "crishim"
	config.ContentType, config.WarningHandler = runtime.ContentTypeProtobuf, rest.NoWarnings{}
	config.NegotiatedSerializer = serializer.NewCodecFactory(c.scheme).WithoutConversion()
	config.QPS = -1 // each of its users paces itself, and a burst of Events must not delay the watch
	client, err := rest.RESTClientFor(config)
	if err != nil {
		return nil, err
	}
	c.latest = &connection{config: loaded, rest: client}
	return c.latest, nil
}

// sameAccess compares a proxy by its URL, since no two functions are equal.
func sameAccess(a, b *rest.Config) bool {
	split := func(config rest.Config) (rest.Config, *url.URL) {
		var proxy *url.URL
		if config.Proxy != nil {
			proxy, _ = config.Proxy(&http.Request{}) // a kubeconfig's is the same for every request
		}
		config.Proxy = nil
		return config, proxy
	}
	configA, proxyA := split(*a)
	configB, proxyB := split(*b)
	return reflect.DeepEqual(configA, configB) && reflect.DeepEqual(proxyA, proxyB)
}

func (c *Client) config() (*rest.Config, error) {
	if c.kubeconfig == "" {
		return rest.InClusterConfig()
	}
	rules := &clientcmd.ClientConfigLoadingRules{ExplicitPath: c.kubeconfig}
	file, err := rules.Load()
	if err != nil {
		return nil, err
	}
	config, err := clientcmd.NewDefaultClientConfig(*file, nil).ClientConfig()
	if err != nil {
		return nil, err
	}
	if err := rest.LoadTLSFiles(config); err != nil {
		return nil, err
	}
	config.CertFile, config.KeyFile, config.CAFile = "", "", ""
	return config, nil
}

package watch

import (
	"fmt"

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
}

// NewClient does not read the file yet: on a new node, the kubelet writes its
// kubeconfig only after crishim has started.
func NewClient(kubeconfig string) *Client {
	// client-go's own scheme has every API group, and costs their memory.
	scheme := runtime.NewScheme()
	_ = corev1.AddToScheme(scheme) // fails only for a scheme that has other types
	return &Client{kubeconfig, scheme}
}

// REST reads the kubeconfig and its certificates anew, which is how rotation is
// followed. client-go shares connections between clients whose credentials are equal.
func (c *Client) REST() (*rest.RESTClient, error) {
	config, err := c.config()
	if err != nil {
		return nil, fmt.Errorf("load the API credentials: %w", err)
	}
	config.APIPath, config.GroupVersion, config.UserAgent = "/api", &corev1.SchemeGroupVersion, "crishim"
	config.ContentType, config.WarningHandler = runtime.ContentTypeProtobuf, rest.NoWarnings{}
	config.NegotiatedSerializer = serializer.NewCodecFactory(c.scheme).WithoutConversion()
	return rest.RESTClientFor(config)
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

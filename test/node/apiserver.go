//go:build linux

package node

import (
	"context"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/rest"
)

// serveAPI starts etcd and kube-apiserver, and waits until api gets an answer.
// The box's ca.crt vouches for clients, and its ca.key signs the tokens of service accounts.
func (b *box) serveAPI(api *rest.RESTClient, flags ...string) (*Service, error) {
	const etcdURL = "http://127.0.0.1:2379"
	etcd := b.service("etcd", nil, "etcd", "--data-dir", "/var/lib/etcd", "--unsafe-no-fsync", "--listen-client-urls", etcdURL,
		"--advertise-client-urls", etcdURL, "--listen-peer-urls", "http://127.0.0.1:2380")
	server := b.service("apiserver", func() error {
		return api.Get().Resource("namespaces").Name("default").MaxRetries(0).Do(context.Background()).Error()
	}, "kube-apiserver", "--etcd-servers", etcdURL, "--advertise-address", b.IP, "--service-cluster-ip-range", serviceRange,
		"--client-ca-file", b.File("ca.crt"), "--service-account-issuer", apiURL, "--service-account-key-file", b.File("ca.key"),
		"--service-account-signing-key-file", b.File("ca.key"), "--authorization-mode", "Node,RBAC",
		"--enable-admission-plugins", "NodeRestriction", "--allow-privileged")
	server.Args = append(server.Args, flags...)
	return server, errors.Join(etcd.Start(), server.Start())
}

// coreClient makes config a client of the core API group.
func coreClient(config *rest.Config) (*rest.RESTClient, error) {
	scheme := runtime.NewScheme()
	if err := corev1.AddToScheme(scheme); err != nil {
		return nil, err
	}
	config.APIPath, config.GroupVersion = "/api", &corev1.SchemeGroupVersion
	config.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
	config.QPS, config.Timeout, config.WarningHandler = -1, 20*time.Second, rest.NoWarnings{}
	return rest.RESTClientFor(config)
}

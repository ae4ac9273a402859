//go:build linux

package node

import (
	"context"
	"errors"
	"fmt"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/rest"
)

// Cluster is a node with what Deployments and Services need.
type Cluster struct {
	*Node
	// These are an administrator's clients. They have no timeout, and so can watch.
	Core, Apps, Discovery *rest.RESTClient
}

// StartCluster adds the controller manager, the scheduler and kube-proxy to a node.
func (n *Node) StartCluster() (*Cluster, error) {
	c := &Cluster{Node: n}
	var errs [3]error
	c.Core, errs[0] = n.client("/api", corev1.SchemeGroupVersion, corev1.AddToScheme)
	c.Apps, errs[1] = n.client("/apis", appsv1.SchemeGroupVersion, appsv1.AddToScheme)
	c.Discovery, errs[2] = n.client("/apis", discoveryv1.SchemeGroupVersion, discoveryv1.AddToScheme)
	// The node has no default route, and a Service's address needs one before kube-proxy's rules see it.
	_, err := n.Run("ip", "route", "add", serviceRange, "dev", "eth0")
	if err := errors.Join(append(errs[:], err)...); err != nil {
		return nil, err
	}
	admin := "--kubeconfig=" + n.File("admin.kubeconfig")
	for _, args := range [][]string{
		{"kube-controller-manager", admin, "--leader-elect=false", "--secure-port=0", "--controllers=deployment,replicaset,endpointslice,nodelifecycle"},
		{"kube-scheduler", admin, "--leader-elect=false", "--secure-port=0"},
		kubeProxy(admin),
	} {
		if _, err := n.Serve(args[0], args...); err != nil {
			return nil, err
		}
	}
	return c, Await(time.Minute, "the node to take pods", func() error {
		var object corev1.Node
		err := n.API.Get().Resource("nodes").Name(n.Hostname).Do(context.Background()).Into(&object)
		if err == nil && len(object.Spec.Taints) > 0 {
			err = fmt.Errorf("it has the taint %s", object.Spec.Taints[0].Key)
		}
		return err
	})
}

// kubeProxy is its command line. It masquerades, so that a pod's reply to its neighbour
// passes the same rules. The zeros keep it from changing the machine's own settings.
func kubeProxy(kubeconfigFlag string) []string {
	return []string{
		"kube-proxy", kubeconfigFlag, "--proxy-mode=iptables", "--masquerade-all", "--oom-score-adj=0", "--conntrack-max-per-core=0",
		"--conntrack-tcp-timeout-established=0", "--conntrack-tcp-timeout-close-wait=0",
	}
}

func (n *Node) client(path string, group schema.GroupVersion, addTypes func(*runtime.Scheme) error) (*rest.RESTClient, error) {
	scheme := runtime.NewScheme()
	if err := addTypes(scheme); err != nil {
		return nil, err
	}
	return rest.RESTClientFor(&rest.Config{
		Host: apiURL, APIPath: path, BearerToken: adminToken, TLSClientConfig: rest.TLSClientConfig{Insecure: true},
		QPS: -1, WarningHandler: rest.NoWarnings{}, Dial: n.DialFromNode,
		ContentConfig: rest.ContentConfig{GroupVersion: &group, NegotiatedSerializer: serializer.NewCodecFactory(scheme).WithoutConversion()},
	})
}

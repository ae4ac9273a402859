//go:build linux

package node

import (
	"context"
	"crypto/tls"
	"net"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// ListenAsKubelet returns a TLS listener that the API server can reach, for a test to serve in the place of kubelets.
func (p *ControlPlane) ListenAsKubelet() (net.Listener, error) {
	certificate, err := tls.LoadX509KeyPair(p.File("serving.pem"), p.File("serving.pem"))
	if err != nil {
		return nil, err
	}
	return inNetwork(&p.box, func() (net.Listener, error) {
		return tls.Listen("tcp", planeIP+":0", &tls.Config{Certificates: []tls.Certificate{certificate}, MinVersion: tls.VersionTLS12})
	})
}

// AddStandIn creates a Ready Node that has no machine. The API server sends the exec and log
// requests for its pods to kubelet, which is from ListenAsKubelet and may serve many nodes.
func (p *ControlPlane) AddStandIn(name string, labels map[string]string, kubelet net.Listener) error {
	address := kubelet.Addr().(*net.TCPAddr).AddrPort()
	return p.API.Post().Resource("nodes").Body(&corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labels},
		Status: corev1.NodeStatus{
			Conditions:      []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}},
			Addresses:       []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: planeIP}},
			DaemonEndpoints: corev1.NodeDaemonEndpoints{KubeletEndpoint: corev1.DaemonEndpoint{Port: int32(address.Port())}},
		},
	}).Do(context.Background()).Error()
}

package agent

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/crishim/crishim/internal/fleet"
)

const (
	connectTimeout = 3 * time.Second
	callTimeout    = 20 * time.Second
)

// Link is an agent's way to the controller of its release. It is not safe for concurrent use.
type Link struct {
	API                fleet.Client
	Namespace, Release string
	// TokenFile has the pod's token for fleet.Audience.
	TokenFile string
	// Dial may be nil.
	Dial func(ctx context.Context, network, address string) (net.Conn, error)

	// client is nil until the controller is found, and again after a call has failed.
	client *http.Client
	url    string
}

// Deliver makes one call.
func (l *Link) Deliver(ctx context.Context, request fleet.Request) (fleet.Reply, error) {
	if l.client == nil {
		if err := l.find(ctx); err != nil {
			return nil, fmt.Errorf("find the controller: %w", err)
		}
	}
	reply, err := l.call(ctx, request)
	if err != nil { // another may lead by now
		l.client.CloseIdleConnections()
		l.client = nil
	}
	return reply, err
}

// find trusts only the certificate that the leader has put beside its address.
func (l *Link) find(ctx context.Context) error {
	var found corev1.ConfigMap
	if err := fleet.Send(ctx, l.API.At(http.MethodGet, "v1", l.Namespace, "configmaps").Name(fleet.ControllerMap(l.Release)), nil, &found); err != nil {
		return err
	}
	trusted := x509.NewCertPool()
	if !trusted.AppendCertsFromPEM([]byte(found.Data[fleet.CertificateKey])) {
		return errors.New("none has started yet")
	}
	transport := &http.Transport{
		TLSClientConfig: &tls.Config{RootCAs: trusted, ServerName: fleet.ServerName, MinVersion: tls.VersionTLS13},
		DialContext:     l.Dial,
	}
	if l.Dial == nil {
		transport.DialContext = (&net.Dialer{Timeout: connectTimeout}).DialContext
	}
	l.client, l.url = &http.Client{Transport: transport, Timeout: callTimeout}, "https://"+found.Data[fleet.AddressKey]+fleet.Path
	return nil
}

func (l *Link) call(ctx context.Context, request fleet.Request) (reply fleet.Reply, err error) {
	token, tokenErr := os.ReadFile(l.TokenFile) // which the kubelet renews
	body, bodyErr := json.Marshal(request)
	post, err := http.NewRequestWithContext(ctx, http.MethodPost, l.url, bytes.NewReader(body))
	if err := errors.Join(tokenErr, bodyErr, err); err != nil {
		return nil, err
	}
	post.Header.Set("Authorization", "Bearer "+strings.TrimSpace(string(token)))
	response, err := l.client.Do(post)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(io.LimitReader(response.Body, 1<<20))
	if err != nil {
		return nil, err
	}
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s: %.200s", response.Status, bytes.TrimSpace(answer))
	}
	err = json.Unmarshal(answer, &reply)
	return reply, err
}

package controller

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	"golang.org/x/net/netutil"
	"k8s.io/apimachinery/pkg/types"

	"github.com/crishim/crishim/internal/api"
	"github.com/crishim/crishim/internal/fleet"
	"github.com/crishim/crishim/internal/fleet/store"
)

const (
	maxRequestBytes = (fleet.MaxDeliveries + 1) * fleet.MaxDeliveryBytes
	// maxConnections leaves room for an agent on each node of the largest cluster that Kubernetes supports.
	maxConnections = 6000
)

// intake is the server that the agents call.
type intake struct {
	Options
	client fleet.Client
	agents *agents
	take   func(ctx context.Context, node string, request fleet.Request) (fleet.Reply, error)
	hear   func(node string, health api.Health)
	// calling has the nodes whose request is being served. Each gets one at a time.
	calling sync.Map
}

// Start serves until ctx ends. Its key never leaves this process: each leader makes one, and tells the agents its certificate.
func (in *intake) Start(ctx context.Context) error {
	certificate, err := selfSigned()
	if err != nil {
		return err
	}
	listener, err := net.Listen("tcp", in.Address)
	if err != nil {
		return err
	}
	defer listener.Close()
	announce := in.client.At(http.MethodPatch, "v1", in.Namespace, "configmaps").Name(fleet.ControllerMap(in.Release)).SetHeader("Content-Type", string(types.MergePatchType))
	err = fleet.Send(ctx, announce, map[string]any{"data": map[string]string{
		fleet.AddressKey: in.Address, fleet.CertificateKey: string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate.Certificate[0]})),
	}}, nil)
	if err != nil {
		return fmt.Errorf("tell the agents where the controller is: %w", err)
	}
	mux := http.NewServeMux()
	mux.Handle("POST "+fleet.Path, in)
	server := &http.Server{
		Handler: mux, ReadTimeout: 20 * time.Second, WriteTimeout: time.Minute, IdleTimeout: time.Minute, MaxHeaderBytes: 16 << 10,
		ErrorLog: log.New(io.Discard, "", 0), // an agent that still has the last leader's certificate fails its handshake
	}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	err = server.Serve(tls.NewListener(netutil.LimitListener(listener, maxConnections), &tls.Config{Certificates: []tls.Certificate{certificate}, MinVersion: tls.VersionTLS13}))
	if errors.Is(err, http.ErrServerClosed) {
		return nil
	}
	return err
}

func selfSigned() (tls.Certificate, error) {
	public, private, err := ed25519.GenerateKey(nil)
	if err != nil {
		return tls.Certificate{}, err
	}
	template := &x509.Certificate{DNSNames: []string{fleet.ServerName}, NotBefore: time.Now().AddDate(0, 0, -1), NotAfter: time.Now().AddDate(10, 0, 0)}
	der, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: private}, err
}

func (in *intake) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	node, err := in.agents.nodeOf(r.Context(), strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer "))
	if err != nil {
		refuse(w, err)
		return
	}
	if _, busy := in.calling.LoadOrStore(node, true); busy {
		http.Error(w, "this node has a request under way", http.StatusTooManyRequests)
		return
	}
	defer in.calling.Delete(node)
	var request fleet.Request
	if err := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxRequestBytes)).Decode(&request); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	if len(request.Deliveries) > fleet.MaxDeliveries {
		http.Error(w, "too many deliveries", http.StatusBadRequest)
		return
	}
	in.hear(node, request.Health)
	reply, err := in.take(r.Context(), node, request)
	if err != nil {
		refuse(w, err)
		return
	}
	_ = json.NewEncoder(w).Encode(reply) // or else the agent asks again
}

func refuse(w http.ResponseWriter, err error) {
	code := http.StatusServiceUnavailable
	if errors.Is(err, errNoAgent) {
		code = http.StatusUnauthorized
	} else if errors.Is(err, store.ErrOtherNode) {
		code = http.StatusForbidden
	}
	http.Error(w, err.Error(), code)
}

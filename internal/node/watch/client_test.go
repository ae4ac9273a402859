package watch

import (
	"fmt"
	"net/http"
	"os"
	"runtime"
	"strings"
	"sync"
	"testing"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/cert"
)

func TestEventsShareOneConnection(t *testing.T) {
	var callers sync.Map
	events := NewEvents(serve(t, func(w http.ResponseWriter, r *http.Request) {
		callers.Store(r.RemoteAddr, nil)
		w.WriteHeader(http.StatusCreated)
	}), "node", nil)
	for range 10 {
		if err := events.create(t.Context(), Notice{Namespace: "shop"}); err != nil {
			t.Fatal(err)
		}
		runtime.GC() // client-go's own cache of connections does not outlast this
	}
	connections := 0
	for range callers.Range {
		connections++
	}
	if connections != 1 {
		t.Errorf("%d connections", connections)
	}
}

func TestTheNodesNameComesFromItsCredentials(t *testing.T) {
	host, _ := os.Hostname()
	for user, want := range map[string]string{"system:node:ip-10-0-0-1.ec2.internal": "ip-10-0-0-1.ec2.internal", "admin": strings.ToLower(host), "": strings.ToLower(host)} {
		client := serve(t, func(w http.ResponseWriter, r *http.Request) {
			if user == "" {
				http.NotFound(w, r)
				return
			}
			fmt.Fprintf(w, `{"status": {"userInfo": {"username": %q}}}`, user)
		})
		if got, err := client.NodeName(t.Context(), ""); got != want {
			t.Errorf("%q is on %q, %v", user, got, err)
		}
	}

	certificate, _, err := cert.GenerateSelfSignedCertKey("worker-1", nil, nil)
	if err != nil {
		t.Fatal(err)
	}
	conn := connection{config: &rest.Config{TLSClientConfig: rest.TLSClientConfig{CertData: certificate}}}
	if user, err := conn.whoAmI(t.Context()); !strings.HasPrefix(user, "worker-1@") {
		t.Errorf("the certificate is of %q, %v", user, err)
	}
}

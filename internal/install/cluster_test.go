package install

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/crishim/crishim/test/memapi"
)

func TestTheNodeIsFoundByTheKubeletsCredentials(t *testing.T) {
	var (
		mu    sync.Mutex
		nodes []string
	)
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasSuffix(r.URL.Path, "/selfsubjectreviews") {
			fmt.Fprint(w, `{"status": {"userInfo": {"username": "system:node:of-the-credentials"}}}`)
			return
		}
		mu.Lock()
		defer mu.Unlock()
		nodes = append(nodes, filepath.Base(r.URL.Path))
		http.NotFound(w, r)
	}))
	defer server.Close()
	h := Host{Root: t.TempDir(), Cluster: askCluster, Unlabel: unlabelNode, Say: t.Logf}
	kubeconfig := filepath.Join(t.TempDir(), "kubeconfig")
	for path, text := range map[string]string{
		kubeconfig: string(memapi.Kubeconfig(server.URL, "")), h.Root + kubeconfig: "it is there",
		h.Root + "/proc/sys/kernel/hostname": "renamed\n", h.Root + envFile: argsVariable + "=--kubeconfig=" + kubeconfig + "\n",
	} {
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	h.forecast(t.Context(), &kubelet{args: commandLine{"kubelet", "--kubeconfig=" + kubeconfig}})
	h.forecast(t.Context(), &kubelet{args: commandLine{"kubelet", "--kubeconfig=" + kubeconfig, "--hostname-override=Given"}})
	if err := h.Unlabel(t.Context(), kubeconfig, h.nodeName("")); err != nil {
		t.Error(err)
	}
	mu.Lock()
	defer mu.Unlock()
	if want := []string{"of-the-credentials", "given", "of-the-credentials"}; !slices.Equal(nodes, want) {
		t.Errorf("it asked for the nodes %q, want %q", nodes, want)
	}
}

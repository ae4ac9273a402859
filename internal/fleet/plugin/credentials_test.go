package plugin

import (
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"
	"time"
)

func TestEveryKindOfCredentialReachesTheServer(t *testing.T) {
	token := "e30." + base64.RawURLEncoding.EncodeToString(fmt.Appendf(nil, `{"exp": %d}`, time.Now().Add(time.Hour).Unix())) + ".c2ln"
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if w.Header().Set("Content-Type", "application/json"); r.Header.Get("Authorization") != "Bearer "+token {
			w.WriteHeader(http.StatusUnauthorized)
		}
		_, _ = io.WriteString(w, "{}")
	}))
	defer server.Close()
	credential := fmt.Sprintf(`{"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": {"token": %q}}`, token)
	for kind, user := range map[string]string{
		"token": fmt.Sprintf(`{"token": %q}`, token),
		"oidc":  fmt.Sprintf(`{"auth-provider": {"name": "oidc", "config": {"idp-issuer-url": %q, "client-id": "kubectl", "id-token": %q}}}`, server.URL, token),
		"exec":  fmt.Sprintf(`{"exec": {"apiVersion": "client.authentication.k8s.io/v1", "interactiveMode": "Never", "command": "echo", "args": [%q]}}`, credential),
		"none":  `{"token": "wrong"}`,
	} {
		path := filepath.Join(t.TempDir(), "kubeconfig")
		if err := os.WriteFile(path, fmt.Appendf(nil, `{"current-context": "c", "contexts": [{"name": "c", "context": {"cluster": "c", "user": "c"}}],
			"clusters": [{"name": "c", "cluster": {"server": %q, "insecure-skip-tls-verify": true}}], "users": [{"name": "c", "user": %s}]}`, server.URL, user), 0o600); err != nil {
			t.Fatal(err)
		}
		command := Command()
		command.SetOut(io.Discard)
		command.SetErr(io.Discard)
		command.SetArgs([]string{"report", "--kubeconfig", path})
		if err := command.Execute(); (err == nil) != (kind != "none") {
			t.Errorf("%s: %v", kind, err)
		}
	}
}

package prestop

import (
	"context"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"slices"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/crishim/crishim/internal/node/pods"
	"github.com/crishim/crishim/internal/proxy"
)

func TestAnHTTPHookGoesWhereTheKubeletsWould(t *testing.T) {
	for name, test := range map[string]struct {
		path   string
		scheme corev1.URIScheme
		want   []string
		fails  bool
	}{
		"plain":                      {path: "/stop", want: []string{"/stop secret"}},
		"a redirect to its own host": {path: "/moved", want: []string{"/moved secret", "/stop secret"}},
		"but to no other":            {path: "/away", want: []string{"/away secret"}},
		"and not for ever":           {path: "/loop", want: slices.Repeat([]string{"/loop secret"}, 10), fails: true},
		"HTTPS falls back to HTTP":   {path: "/stop", scheme: corev1.URISchemeHTTPS, want: []string{"/stop "}},
	} {
		t.Run(name, func(t *testing.T) {
			var mu sync.Mutex
			var got []string
			server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				mu.Lock()
				defer mu.Unlock()
				got = append(got, r.URL.Path+" "+r.Header.Get("Authorization"))
				sameServer := "http://localhost" + r.Host[len("127.0.0.1"):]
				if to := map[string]string{"/moved": "/stop", "/away": sameServer + "/stop", "/loop": "/loop"}[r.URL.Path]; to != "" {
					http.Redirect(w, r, to, http.StatusFound)
				}
			}))
			address := netip.MustParseAddrPort(server.Listener.Addr().String())
			hook := &corev1.LifecycleHandler{HTTPGet: &corev1.HTTPGetAction{
				Host: address.Addr().String(), Port: intstr.FromInt(int(address.Port())), Path: test.path, Scheme: test.scheme,
				HTTPHeaders: []corev1.HTTPHeader{{Name: "Authorization", Value: "secret"}},
			}}
			runtime := func(context.Context, string, []byte) proxy.Reply { return proxy.Answer(nil) }
			reply := Run(t.Context(), runtime, "sandbox", pods.Container{PreStop: hook})
			if server.Close(); !slices.Equal(got, test.want) || (reply.Err != nil) != test.fails {
				t.Errorf("the server got %q, and the hook ended with %v", got, reply.Err)
			}
		})
	}
}

//go:build e2e && linux

package fleet

import (
	"encoding/json"
	"io"
	"net/http"
	"path/filepath"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/remotecommand"
	"k8s.io/streaming/pkg/httpstream"
	"k8s.io/streaming/pkg/httpstream/spdy"

	"github.com/crishim/crishim/internal/api"
	"github.com/crishim/crishim/internal/cli"
	"github.com/crishim/crishim/internal/history"
)

// standInKubelet answers each exec as `crishim endings` would, from the folder under root that is named as the pod is.
func standInKubelet(root string) http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("/exec/{namespace}/{pod}/agent", func(w http.ResponseWriter, r *http.Request) {
		if _, err := httpstream.Handshake(r, w, []string{remotecommand.StreamProtocolV4Name}); err != nil {
			return
		}
		type opened struct {
			httpstream.Stream
			replied <-chan struct{}
		}
		const streamCount = 3 // the result, standard output and standard error
		arrived := make(chan opened, streamCount)
		connection := spdy.NewResponseUpgrader().UpgradeResponse(w, r, func(stream httpstream.Stream, replied <-chan struct{}) error {
			arrived <- opened{stream, replied}
			return nil
		})
		if connection == nil {
			return
		}
		defer connection.Close()
		streams := map[string]httpstream.Stream{}
		for range streamCount {
			select {
			case stream := <-arrived:
				<-stream.replied
				streams[stream.Headers().Get(corev1.StreamType)] = stream.Stream
			case <-connection.CloseChan():
				return
			}
		}
		lines, result := json.NewEncoder(streams[corev1.StreamTypeStdout]), metav1.Status{Status: metav1.StatusSuccess}
		sources := history.Sources{StateDir: filepath.Join(root, r.PathValue("pod"))}
		if err := sources.Each(history.Scope{}, func(e api.Ending) { _ = lines.Encode(e) }); err != nil {
			result = metav1.Status{Status: metav1.StatusFailure, Message: err.Error()}
		}
		_, _ = io.WriteString(streams[corev1.StreamTypeStdout], cli.EndLine)
		_ = json.NewEncoder(streams[corev1.StreamTypeError]).Encode(result)
		for _, stream := range streams {
			_ = stream.Close()
		}
		<-connection.CloseChan()
	})
	return mux
}

//go:build linux

package node

import (
	"bytes"
	"net/http"
	"path"
	"time"
)

// SlowRegistry serves, until the node closes, an image whose configuration takes
// 8 s to come. On life, "registry" notes "pull" when that download begins, and
// "cancelled" if it is cut off. Only one goroutine may call it.
func (n *Node) SlowRegistry(life *Life) (reference string, err error) {
	image, err := NewImage(n.Tools, "slow")
	if err != nil {
		return "", err
	}
	listener, err := n.Listen()
	if err != nil {
		return "", err
	}
	server := &http.Server{ReadHeaderTimeout: 10 * time.Second, Handler: http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		content := image.Manifest()
		switch path.Base(request.URL.Path) {
		case Digest(image.Layer):
			content = image.Layer
		case Digest(image.Config):
			life.Note("registry", "pull")
			select {
			case <-time.After(8 * time.Second):
			case <-request.Context().Done():
				life.Note("registry", "cancelled")
			}
			content = image.Config
		default:
			w.Header().Set("Content-Type", "application/vnd.oci.image.manifest.v1+json")
		}
		w.Header().Set("Docker-Content-Digest", Digest(content))
		http.ServeContent(w, request, "", time.Time{}, bytes.NewReader(content))
	})}
	go server.Serve(listener) //nolint:errcheck // the pull tells
	n.closers = append(n.closers, func() { _ = server.Close() })
	return listener.Addr().String() + "/slow:test", nil
}

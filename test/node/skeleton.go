//go:build linux

package node

import (
	"bytes"
	"fmt"
	"runtime"
	"strings"
)

// ImportSkeleton gives the node images that have only the folders and links of
// a Debian system, for containers that mount its /usr. The map has each image's STOPSIGNAL.
func (n *Node) ImportSkeleton(stopSignals map[string]string) error {
	skeleton := []entry{{name: "tmp/", mode: 0o1777}, {name: "run/"}, {name: "root/"}, {name: "var/"}, {name: "var/log/"}}
	for _, dir := range []string{"bin", "sbin", "lib", "lib64"} {
		skeleton = append(skeleton, entry{name: dir, link: "usr/" + dir})
	}
	layer := pack(skeleton...)
	files := []entry{{name: "layer.tar", data: layer}}
	var manifests []string
	for image, signal := range stopSignals {
		config := "config" + signal + ".json"
		files = append(files, entry{name: config, data: fmt.Appendf(nil, `{"architecture": %q, "os": "linux", "rootfs": {"type": "layers", "diff_ids": [%q]},
  "config": {"Env": ["PATH=/usr/sbin:/usr/bin", "NPM_CONFIG_UPDATE_NOTIFIER=false"], "StopSignal": %q}}`, runtime.GOARCH, Digest(layer), signal)})
		manifests = append(manifests, fmt.Sprintf(`{"Config": %q, "RepoTags": [%q], "Layers": ["layer.tar"]}`, config, image))
	}
	load := n.Command("ctr", "-n", "k8s.io", "images", "import", "-")
	load.Stdin = bytes.NewReader(pack(append(files, entry{name: "manifest.json", data: []byte("[" + strings.Join(manifests, ",") + "]")})...))
	if out, err := load.CombinedOutput(); err != nil {
		return fmt.Errorf("import the images for real programs: %w: %s", err, out)
	}
	return nil
}

//go:build linux

package node

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"sync"
)

var buildingServer sync.Mutex

// ImportServer gives the node the server's images, with any further programs in their /bin.
func (n *Node) ImportServer(programs ...string) error {
	base, err := NewImage(n.Tools, "")
	if err != nil {
		return err
	}
	layer, err := serverLayer(n.Tools, programs)
	if err != nil {
		return err
	}
	config := func(stopSignal string) []byte {
		return fmt.Appendf(nil, `{"architecture": %q, "os": "linux", "rootfs": {"type": "layers", "diff_ids": [%q, %q]},
  "config": {"Env": ["PATH=/bin"], "Cmd": ["server"], "StopSignal": %q}}`, runtime.GOARCH, Digest(base.Layer), Digest(layer), stopSignal)
	}
	manifest := fmt.Appendf(nil, `[{"Config": "plain.json", "RepoTags": [%q], "Layers": ["base.tar", "server.tar"]},
  {"Config": "usr1.json", "RepoTags": [%q], "Layers": ["base.tar", "server.tar"]}]`, Server, ServerStoppedByUSR1)
	load := n.Command("ctr", "-n", "k8s.io", "images", "import", "-")
	load.Stdin = bytes.NewReader(pack(entry{name: "manifest.json", data: manifest},
		entry{name: "plain.json", data: config("")}, entry{name: "usr1.json", data: config("SIGUSR1")},
		entry{name: "base.tar", data: base.Layer}, entry{name: "server.tar", data: layer}))
	if out, err := load.CombinedOutput(); err != nil {
		return fmt.Errorf("import the server's images: %w: %s", err, out)
	}
	return nil
}

func serverLayer(tools Tools, programs []string) ([]byte, error) {
	buildingServer.Lock()
	defer buildingServer.Unlock()
	build := exec.Command("go", "build", "-trimpath", "-ldflags", "-s -w", "-o", tools.Bin("server"), "./test/node/server")
	build.Dir, build.Env = tools.Checkout, append(os.Environ(), "CGO_ENABLED=0")
	if out, err := build.CombinedOutput(); err != nil {
		return nil, fmt.Errorf("build the server: %w: %s", err, out)
	}
	sources := map[string]string{} // by the path in the image
	for _, program := range append(programs, tools.Bin("server")) {
		sources["bin/"+filepath.Base(program)] = program
		libraries, _ := exec.Command("ldd", program).Output() // it fails for a static program
		for _, library := range regexp.MustCompile(`/\S+`).FindAllString(string(libraries), -1) {
			sources[library[1:]] = library
		}
	}
	var entries []entry
	for name, source := range sources {
		data, err := os.ReadFile(source)
		if err != nil {
			return nil, err
		}
		entries = append(entries, entry{name: name, data: data})
	}
	return pack(entries...), nil
}

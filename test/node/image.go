package node

import (
	"archive/tar"
	"bytes"
	"cmp"
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"
)

// Busybox is the one image of a node: the workload, and the pause container too.
const Busybox = "localhost/busybox:test"

// NextBusybox is another tag of it, for a change of image.
const NextBusybox = "localhost/busybox:next"

// Image is an image of one uncompressed layer.
type Image struct{ Config, Layer []byte }

// NewImage packs static busybox. Images with another label have another digest.
func NewImage(tools Tools, label string) (Image, error) {
	busybox, err := os.ReadFile(tools.Bin("busybox"))
	if err != nil {
		return Image{}, err
	}
	applets, err := exec.Command(tools.Bin("busybox"), "--list").Output()
	if err != nil {
		return Image{}, err
	}
	entries := []entry{{name: "bin/"}, {name: "tmp/"}, {name: "bin/busybox", data: busybox}}
	for applet := range strings.FieldsSeq(string(applets)) {
		if applet != "busybox" {
			entries = append(entries, entry{name: "bin/" + applet, link: "busybox"})
		}
	}
	layer := pack(entries...)
	config := fmt.Appendf(nil, `{"architecture": %q, "os": "linux", "rootfs": {"type": "layers", "diff_ids": [%q]},
  "config": {"Env": ["PATH=/bin"], "Cmd": ["sleep", "inf"], "Labels": {"variant": %q}}}`, runtime.GOARCH, Digest(layer), label)
	return Image{config, layer}, nil
}

// Digest is the name of a blob.
func Digest(blob []byte) string { return fmt.Sprintf("sha256:%x", sha256.Sum256(blob)) }

// Manifest is what a registry serves for the image.
func (i Image) Manifest() []byte {
	return fmt.Appendf(nil, `{"schemaVersion": 2, "mediaType": "application/vnd.oci.image.manifest.v1+json",
  "config": {"mediaType": "application/vnd.oci.image.config.v1+json", "digest": %q, "size": %d},
  "layers": [{"mediaType": "application/vnd.oci.image.layer.v1.tar", "digest": %q, "size": %d}]}`,
		Digest(i.Config), len(i.Config), Digest(i.Layer), len(i.Layer))
}

func (i Image) archive() []byte {
	manifest := fmt.Appendf(nil, `[{"Config": "config.json", "RepoTags": [%q, %q], "Layers": ["layer.tar"]}]`, Busybox, NextBusybox)
	return pack(entry{name: "manifest.json", data: manifest}, entry{name: "config.json", data: i.Config}, entry{name: "layer.tar", data: i.Layer})
}

type entry struct {
	name, link string
	data       []byte
	mode       int64 // 0o755 if it is 0
}

// pack writes to memory, which cannot fail.
func pack(entries ...entry) []byte {
	var out bytes.Buffer
	archive := tar.NewWriter(&out)
	for _, e := range entries {
		header := &tar.Header{Name: e.name, Linkname: e.link, Size: int64(len(e.data)), Mode: cmp.Or(e.mode, 0o755)}
		if e.link != "" {
			header.Typeflag = tar.TypeSymlink
		}
		_ = archive.WriteHeader(header)
		_, _ = archive.Write(e.data)
	}
	_ = archive.Close()
	return out.Bytes()
}

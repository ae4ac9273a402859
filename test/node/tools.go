// Package node runs a real one-node Kubernetes (etcd, kube-apiserver, kubelet,
// containerd, runc) in namespaces of its own, with no Docker, registry or
// network. It needs root and Linux. There is no scheduler, so pods name their node.
//
// For a cluster of several nodes, start a ControlPlane and let nodes Join it.
package node

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
)

// Versions is a kubelet and the containerd that it runs on.
type Versions struct{ Kubelet, Containerd string }

func (v Versions) String() string { return v.Kubelet + "/" + v.Containerd }

// StrandsSidecars reports whether the kubelet waits for native sidecars that are not running.
func (v Versions) StrandsSidecars() bool {
	var minor, patch int
	_, _ = fmt.Sscanf(v.Kubelet, "1.%d.%d", &minor, &patch)
	return (minor == 29 && patch <= 7) || (minor == 30 && patch <= 3)
}

func (v Versions) atLeast(minor int) bool {
	var have int
	_, _ = fmt.Sscanf(v.Kubelet, "1.%d", &have)
	return have >= minor
}

// featureGates returns the flags that turn on what scenarios need and is not on by default.
func (v Versions) featureGates() []string {
	if v.atLeast(33) {
		return []string{"--feature-gates=ContainerStopSignals=true"}
	}
	return nil
}

// Pairs returns the versions in $CRISHIM_NODES, such as "1.37.2/2.4.2 1.30.3/1.6.20", the newest first.
func Pairs() (pairs []Versions) {
	for pair := range strings.FieldsSeq(cmp.Or(os.Getenv("CRISHIM_NODES"), "1.37.2/2.4.2 1.30.3/1.6.20")) {
		kubelet, containerd, _ := strings.Cut(pair, "/")
		pairs = append(pairs, Versions{kubelet, containerd})
	}
	return pairs
}

// Tools is the cache that test/tools/fetch fills, and the checkout that it is for.
type Tools struct{ Cache, Checkout string }

// Bin returns the path of a tool.
func (t Tools) Bin(name string) string { return filepath.Join(t.Cache, "bin", name) }

func (t Tools) kubeDir(versions Versions) string {
	return filepath.Join(t.Cache, "kubernetes-"+versions.Kubelet)
}

// KubeBin returns the path of a Kubernetes program.
func (t Tools) KubeBin(versions Versions, name string) string {
	return filepath.Join(t.kubeDir(versions), name)
}

// Possible says why this machine cannot run a node, or is nil.
func Possible() error {
	switch {
	case runtime.GOOS != "linux":
		return errors.New("a real node needs Linux")
	case os.Geteuid() != 0:
		return errors.New("a real node needs root")
	}
	return nil
}

// Fetch gets the named groups of tools, and builds crishim from the checkout.
func Fetch(progress io.Writer, groups ...string) (Tools, error) {
	module, err := exec.Command("go", "env", "GOMOD").Output()
	if err != nil {
		return Tools{}, fmt.Errorf("find the checkout: %w", err)
	}
	tools := Tools{Checkout: filepath.Dir(strings.TrimSpace(string(module)))}
	fetch := exec.Command(filepath.Join(tools.Checkout, "test/tools/fetch"), groups...)
	fetch.Stderr = progress
	cache, err := fetch.Output()
	if err != nil {
		return tools, fmt.Errorf("the tools could not be fetched: %w", err)
	}
	tools.Cache = strings.TrimSpace(string(cache))
	return tools, tools.Build(progress, "crishim")
}

// Build builds a program of the checkout's cmd folder, to where Bin finds it.
func (t Tools) Build(progress io.Writer, name string) error {
	build := exec.Command("go", "build", "-trimpath", "-o", t.Bin(name), "./cmd/"+name)
	build.Dir, build.Env, build.Stderr = t.Checkout, append(os.Environ(), "CGO_ENABLED=0"), progress
	return build.Run()
}

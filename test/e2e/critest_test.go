//go:build e2e && linux

package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/crishim/crishim/test/node"
)

// needsNetwork matches the specs that pull images of their own, or need what a
// nested node cannot have.
const needsNetwork = "Image |Multiple Containers|port mapping|portforward|HostPID|PodPID|ContainerPID|NoNewPrivs|SupplementalGroupsPolicy|AppArmor|SELinux"

// critest returns the specs that pass on a node.
func critest(t *testing.T, options node.Options) map[string]bool {
	n := startNode(t, options)
	_, err := n.Run("ctr", "-n", "k8s.io", "images", "tag", node.Busybox, "registry.k8s.io/e2e-test-images/busybox:1.29-2")
	must(t, err)
	images := fmt.Sprintf("defaultTestContainerImage: %[1]s\nwebServerTestImage: %[1]s\n", node.Busybox)
	must(t, os.WriteFile(n.File("images.yaml"), []byte(images), 0o600))
	out, _ := n.Run("critest", "--runtime-endpoint", "unix://"+n.Socket(), "--image-endpoint", "unix://"+n.Socket(), // some specs fail either way
		"--test-images-file", n.File("images.yaml"), "--ginkgo.skip", needsNetwork, "--ginkgo.seed", "1", "--ginkgo.json-report", n.File("report.json"))
	must(t, os.WriteFile(n.File("critest.log"), []byte(out), 0o600))

	var suites []struct {
		SpecReports []struct {
			ContainerHierarchyTexts           []string
			LeafNodeText, LeafNodeType, State string
		}
	}
	must(t, json.Unmarshal([]byte(n.Read("report.json")), &suites))
	passed := map[string]bool{}
	for _, spec := range suites[0].SpecReports {
		if spec.State == "passed" && spec.LeafNodeType == "It" {
			passed[strings.Join(append(spec.ContainerHierarchyTexts, spec.LeafNodeText), " ")] = true
		}
	}
	return passed
}

func TestCritest(t *testing.T) {
	var direct, through map[string]bool
	t.Run("run", func(t *testing.T) {
		t.Run("direct", func(t *testing.T) {
			t.Parallel()
			direct = critest(t, node.Options{Name: "critest-stock", Versions: newest(), NoKubelet: true})
		})
		t.Run("crishim", func(t *testing.T) {
			t.Parallel()
			through = critest(t, node.Options{Name: "critest", Versions: newest(), NoKubelet: true, Crishim: true})
		})
	})
	t.Logf("%d specs pass straight at containerd, and %d through crishim", len(direct), len(through))
	if len(direct) < 60 {
		t.Error("too few specs pass for the comparison to mean anything")
	}
	for spec := range direct {
		if !through[spec] {
			t.Errorf("fails only through crishim: %s", spec)
		}
	}
}

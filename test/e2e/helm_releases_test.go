//go:build e2e && linux

package e2e

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/aymanbagabas/go-udiff"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/crishim/crishim/test/node"
)

// upgradeAndShareTheCRD runs helm against the API server. With no controllers, no release gets a pod.
func upgradeAndShareTheCRD(m machine) {
	ctx := context.Background()
	first, now := m.node.File("chart-first"), m.node.File("chart-now")
	must(m, errors.Join(os.CopyFS(first, os.DirFS(filepath.Join(tools.Checkout, "test/compat/testdata/cd95766/chart"))),
		os.CopyFS(now, os.DirFS(filepath.Join(tools.Checkout, chart)))))
	helm := "HOME=/run/helm helm --kubeconfig " + m.node.File("admin.kubeconfig") + " "
	const crd = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/podendings.crishim.io"
	getCRD := func() error { return m.node.API.Get().AbsPath(crd).Do(ctx).Error() }

	m.sh(helm + "install a " + first + " --set config.mode=enforce") // which observes
	if out, err := m.node.Run("sh", "-c", helm+"upgrade a "+now+" --reuse-values"); err == nil || !strings.Contains(out, "set config.mode=observe") {
		m.Fatalf("an upgrade with two modes: %v\n%s", err, out)
	}
	m.sh(helm + "upgrade a " + now + " --reuse-values --set config.mode=observe")
	must(m, getCRD())

	m.sh(helm + "install b " + now + " --set nodeSelector.pool=b,agent.crd=false && " + helm + "upgrade a " + now + " --reuse-values")
	for release, owns := range map[string]bool{"a": true, "b": false} {
		if strings.Contains(m.sh(helm+"get manifest "+release), "kind: CustomResourceDefinition") != owns {
			m.Errorf("whether %s has the CRD should be %v", release, owns)
		}
	}
	// Argo CD renders with no cluster.
	if applied, offline := m.sh(helm+"get manifest a"), m.sh(helm+"template a "+now+" --set config.mode=observe"); strings.TrimSpace(applied) != strings.TrimSpace(offline) {
		m.Errorf("the chart renders otherwise with a cluster:\n%s", udiff.Unified("applied", "offline", applied, offline))
	}
	m.sh(helm + "uninstall a && " + helm + "upgrade b " + now + " --reuse-values && " + helm + "uninstall b")

	must(m, m.node.API.Delete().AbsPath(crd).Do(ctx).Error()) // which fails if a release took it along
	must(m, node.Await(time.Minute, "the CRD to go", func() error {
		if err := getCRD(); !apierrors.IsNotFound(err) {
			return errors.Join(errors.New("it may still be there"), err)
		}
		return nil
	}))
}

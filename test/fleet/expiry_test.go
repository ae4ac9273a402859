//go:build e2e && linux

package fleet

import (
	"errors"
	"fmt"
	"os"
	"time"
)

const oldPodEnding = `apiVersion: crishim.io/v1alpha1
kind: PodEnding
metadata: {name: %[1]s, annotations: {crishim.io/end: "%[2]s"}}
ending: {v: 1, namespace: default, pod: %[1]s, node: long-gone, end: "%[2]s"}
---
`

// addOldPodEndings leaves two endings of a node that is gone. The next controller sweeps when it starts.
func (p proof) addOldPodEndings() {
	daysAgo := func(days int) string { return time.Now().AddDate(0, 0, -days).UTC().Format(time.RFC3339) }
	objects := fmt.Sprintf(oldPodEnding, "eight-days-old", daysAgo(8)) + fmt.Sprintf(oldPodEnding, "six-days-old", daysAgo(6))
	must(p, os.WriteFile(p.plane.File("old.yaml"), []byte(objects), 0o600))
	p.awaitKind("podendings.crishim.io")
	p.kubectl("create -f", p.plane.File("old.yaml"))
}

// awaitExpiry expects only the one that is under a week old to be left.
func (p proof) awaitExpiry() {
	p.await("the sweep", func() error {
		if left := p.kubectl("get podendings -o jsonpath={..metadata.name}"); left != "six-days-old" {
			return errors.New("these are left: " + left)
		}
		return nil
	})
}

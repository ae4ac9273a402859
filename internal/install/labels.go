package install

import (
	"cmp"
	"context"
	"strings"

	"github.com/crishim/crishim/internal/node/watch"
)

func unlabelNode(ctx context.Context, kubeconfig, nodeName string) error {
	api := watch.NewClient(kubeconfig)
	nodeName, err := api.NodeName(ctx, nodeName)
	if err != nil {
		return err
	}
	return watch.Unlabel(ctx, api, nodeName)
}

// labelRemover returns a step that takes crishim's labels off the Node, and only
// warns if it cannot. Get it while crishim's flags, which name the credentials, are still there.
func (h Host) labelRemover(ctx context.Context) (remove func()) {
	env, _ := h.read(envFile)
	kubeconfig, name := serveArgs(string(env)).flag("kubeconfig"), h.nodeName("")
	if k, err := h.findKubelet(ctx); kubeconfig == "" && err == nil {
		kubeconfig, name = k.kubeconfig(), h.nodeName(k.nodeName())
	}
	return func() {
		if joined, _ := h.read(kubeconfig); h.offline || kubeconfig == "" || joined == nil {
			return
		}
		if err := h.Unlabel(ctx, kubeconfig, name); err != nil {
			hostname, _ := h.read("/proc/sys/kernel/hostname")
			h.Say("warning: the Node may keep crishim's labels: %v. To remove them: kubectl label node %s %s- %s- %s-",
				err, cmp.Or(name, strings.ToLower(strings.TrimSpace(string(hostname)))), watch.VersionLabel, watch.ModeLabel, watch.ReleaseLabel)
		}
	}
}

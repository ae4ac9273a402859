package plugin

import (
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/crishim/crishim/internal/cli"
	"github.com/crishim/crishim/internal/display"
	"github.com/crishim/crishim/internal/fleet"
	"github.com/crishim/crishim/internal/node/watch"
)

// configSelector picks the ConfigMap of each release.
const configSelector = "crishim.io/config=true"

const reach = "applies to all nodes and namespaces of a release, whatever --node and --namespace say; --agent-namespace chooses the releases"

func (c *cluster) seemsNarrowed() bool { return len(c.nodes) > 0 || c.namespace() != "" }

func (c *cluster) pauseCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "pause",
		Short: "Turn enforcing off on every node",
		Long: `Turn enforcing off on every node of every release, for all namespaces and rules, until resume.
It needs no controller, and outlasts helm upgrade.`,
		Example: "  kubectl crishim pause",
		Args:    cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			if c.seemsNarrowed() { // no reason to leave enforcing on
				cli.Note(command, "a pause %s", reach)
			}
			return c.annotateConfigs(command, time.Now().UTC().Format(time.RFC3339), "its nodes only observe")
		},
	}
}

func (c *cluster) resumeCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "resume",
		Short:   "Undo pause",
		Example: "  kubectl crishim resume",
		Args:    cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			if c.seemsNarrowed() {
				return cli.UsageError("nothing was resumed, since that %s", reach)
			}
			return c.annotateConfigs(command, nil, "its nodes follow its values again")
		},
	}
}

// annotateConfigs sets the pause's annotation, or with nil removes it. It goes on past a release that fails.
func (c *cluster) annotateConfigs(command *cobra.Command, value any, effect string) (err error) {
	if err := c.connect(command); err != nil {
		return err
	}
	found, p := 0, display.NewPrinter(command.OutOrStdout())
	patch := map[string]any{"metadata": map[string]any{"annotations": map[string]any{watch.PausedAnnotation: value}}}
	listErr := fleet.Each(command.Context(), func() *rest.Request {
		return c.client.At(http.MethodGet, "v1", c.agentNamespace, "configmaps").Param("labelSelector", configSelector).SetHeader("Accept", fleet.MetadataOnly)
	}, func(object metav1.PartialObjectMetadata) {
		found++
		request := c.client.At(http.MethodPatch, "v1", object.Namespace, "configmaps").Name(object.Name).SetHeader("Content-Type", string(types.MergePatchType))
		if patchErr := fleet.Send(command.Context(), request, patch, nil); patchErr != nil {
			err = errors.Join(err, patchErr)
		} else {
			p.Line("%s/%s: %s. kubectl crishim status shows each node's mode.", object.Namespace, object.Name, effect)
		}
	})
	switch {
	case listErr != nil:
		return fmt.Errorf("find the releases (to look in one namespace, use --agent-namespace): %w", listErr)
	case found == 0:
		return errors.New("no release of crishim's chart has a configuration here, so nothing has changed")
	}
	return errors.Join(err, p.Err())
}

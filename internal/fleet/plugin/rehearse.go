package plugin

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"

	"github.com/crishim/crishim/internal/api"
	"github.com/crishim/crishim/internal/cli"
	"github.com/crishim/crishim/internal/display"
	"github.com/crishim/crishim/internal/fleet"
)

const (
	rehearsePoll = 2 * time.Second
	// publishTakes is what --timeout adds to the grace by default. The grace counts twice, since a hold may be given back.
	publishTakes = 90 * time.Second
)

// rehearsable has the resource for each name of a kind whose pods come back after an eviction.
var rehearsable = map[string]string{
	"deployment": "deployments", "deploy": "deployments", "statefulset": "statefulsets", "sts": "statefulsets",
	"daemonset": "daemonsets", "ds": "daemonsets", "replicaset": "replicasets", "rs": "replicasets", "pod": "pods", "po": "pods",
}

func (c *cluster) rehearseCommand() *cobra.Command {
	var (
		options cli.Explain
		yes     bool
		timeout time.Duration
	)
	command := &cobra.Command{
		Use:   "rehearse WORKLOAD",
		Short: "Evict one pod of a workload, and judge how it ends",
		Long: `Evict one Ready pod of a workload, as a drain would and within its disruption budget.
Then wait for its ending, explain it, and exit with 3 unless it was clean.

WORKLOAD is deployment/NAME, statefulset/NAME, daemonset/NAME or replicaset/NAME.
With pod/NAME you choose the pod, of any controller.`,
		Example: `  kubectl crishim rehearse deployment/web -n shop
  kubectl crishim rehearse deployment/web -n shop --yes -o json`,
		Args: cobra.ExactArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			kind, name, _ := strings.Cut(strings.ToLower(args[0]), "/")
			kind = strings.TrimSuffix(kind, ".apps")
			resource := max(rehearsable[kind], rehearsable[strings.TrimSuffix(kind, "s")])
			if resource == "" || name == "" || strings.Contains(name, "/") {
				return cli.UsageError("%q is not a workload such as deployment/web; give its namespace with -n", args[0])
			}
			if err := c.connect(command); err != nil {
				return err
			}
			pod, err := c.choosePod(command.Context(), resource, name)
			if err != nil {
				return err
			}
			if err := c.confirm(pod, yes); err != nil {
				return err
			}
			if err := c.evict(command.Context(), pod); err != nil {
				return err
			}
			e, logs, err := c.awaitEnding(command.Context(), pod, timeout)
			if err != nil {
				return err
			}
			entries, err := logs.logsOf(e)
			return errors.Join(err, options.Print(command.OutOrStdout(), []api.Ending{e}, entries), judge(e))
		},
	}
	options.AddOutputFlag(command)
	command.Flags().BoolVarP(&yes, "yes", "y", false, "evict the pod without asking")
	command.Flags().DurationVar(&timeout, "timeout", 0, "how long to wait for the ending (default: twice the pod's grace, and 90s)")
	return command
}

// choosePod returns the oldest pod that is Ready, and would be replaced. It makes sure that the ending could be read afterwards.
func (c *cluster) choosePod(ctx context.Context, resource, name string) (*corev1.Pod, error) {
	pods, err := c.podsOf(ctx, resource, name)
	if apierrors.IsNotFound(err) {
		return nil, cli.NotFound("%w", err)
	} else if err != nil {
		return nil, err
	}
	pods = slices.DeleteFunc(pods, func(pod corev1.Pod) bool {
		owner := metav1.GetControllerOfNoCopy(&pod) // a Node owns the mirror of a static pod, which no eviction stops
		return pod.DeletionTimestamp != nil || owner == nil || owner.Kind == "Node" || !c.wants(pod.Spec.NodeName) ||
			!slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue })
	})
	if len(pods) == 0 {
		return nil, cli.NotFound("%s/%s has no pod that is Ready, and that a controller would replace", resource, name)
	}
	if err := c.readSummaries(ctx, c.home, func(api.EndingSummary) {}); err != nil {
		return nil, fmt.Errorf("nothing was evicted, since its ending could not be read: %w", err)
	}
	if fleets, err := c.readFleets(ctx); err == nil { // which a team with rights in its namespace alone may not
		statuses := c.statusesOf(fleets)
		pods = slices.DeleteFunc(pods, func(pod corev1.Pod) bool {
			return !slices.ContainsFunc(statuses, func(s nodeStatus) bool { return s.Node == pod.Spec.NodeName && s.Error == "" })
		})
		if len(pods) == 0 {
			return nil, errors.New("nothing was evicted, since none of its pods is on a node whose crishim answers; see kubectl crishim status")
		}
	}
	return new(slices.MinFunc(pods, func(a, b corev1.Pod) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) })), nil
}

// podsOf goes by owners too, since another workload's pods may have the same labels.
func (c *cluster) podsOf(ctx context.Context, resource, name string) (pods []corev1.Pod, err error) {
	if resource == "pods" {
		pods = make([]corev1.Pod, 1)
		err = fleet.Send(ctx, c.client.At(http.MethodGet, "v1", c.home, resource).Name(name), nil, &pods[0])
		return pods, err
	}
	var workload struct {
		metav1.ObjectMeta `json:"metadata"`
		Spec              struct{ Selector *metav1.LabelSelector }
	}
	if err := fleet.Send(ctx, c.client.At(http.MethodGet, "apps/v1", c.home, resource).Name(name), nil, &workload); err != nil {
		return nil, err
	}
	selector, err := metav1.LabelSelectorAsSelector(workload.Spec.Selector)
	if err != nil {
		return nil, err
	}
	selected := func(group, resource string) func() *rest.Request {
		return func() *rest.Request {
			return c.client.At(http.MethodGet, group, c.home, resource).Param("labelSelector", selector.String())
		}
	}
	owners := []metav1.Object{&workload}
	if resource == "deployments" {
		err = fleet.Each(ctx, selected("apps/v1", "replicasets"), func(set metav1.PartialObjectMetadata) {
			if metav1.IsControlledBy(&set, &workload) {
				owners = append(owners, &set)
			}
		})
	}
	err = errors.Join(err, fleet.Each(ctx, selected("v1", "pods"), func(pod corev1.Pod) {
		if slices.ContainsFunc(owners, func(owner metav1.Object) bool { return metav1.IsControlledBy(&pod, owner) }) {
			pods = append(pods, pod)
		}
	}))
	return pods, err
}

func (c *cluster) confirm(pod *corev1.Pod, yes bool) error {
	which := display.Text(fmt.Sprintf("%s/%s on the node %s", pod.Namespace, pod.Name, pod.Spec.NodeName))
	if !yes {
		c.command.PrintErrf("Evict %s? [y/N] ", which)
		answer, _ := bufio.NewReader(c.command.InOrStdin()).ReadString('\n')
		if answer = strings.ToLower(strings.TrimSpace(answer)); answer != "y" && answer != "yes" {
			return errors.New("nothing was evicted; answer y, or pass --yes")
		}
	}
	c.note("evicting %s", which)
	return nil
}

func (c *cluster) evict(ctx context.Context, pod *corev1.Pod) error {
	err := fleet.Send(ctx, c.client.At(http.MethodPost, "v1", pod.Namespace, "pods").Name(pod.Name).SubResource("eviction"), policyv1.Eviction{
		TypeMeta: metav1.TypeMeta{APIVersion: "policy/v1", Kind: "Eviction"}, ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name},
		DeleteOptions: metav1.NewPreconditionDeleteOptions(string(pod.UID)),
	}, nil)
	if apierrors.IsTooManyRequests(err) {
		return fmt.Errorf("nothing was evicted: %w", err)
	}
	return err
}

// awaitEnding returns the pod's ending once it is over. If time runs out, it returns one that is stuck.
func (c *cluster) awaitEnding(ctx context.Context, pod *corev1.Pod, timeout time.Duration) (ending api.Ending, kept published, err error) {
	if grace := pod.Spec.TerminationGracePeriodSeconds; timeout <= 0 && grace != nil {
		timeout = 2*api.Ending{GraceSeconds: min(*grace, 1<<31)}.Grace() + publishTakes
	}
	_ = wait.PollUntilContextTimeout(ctx, rehearsePoll, timeout, false, func(context.Context) (bool, error) {
		kept, err = c.readEndings(ctx, pod.Namespace, func(e api.Ending) {
			if e.UID == string(pod.UID) && e.Node == pod.Spec.NodeName && e.Deleted && (ending.UID == "" || e.Stamp().Covers(ending.Stamp())) {
				ending = e
			}
		})
		return ending.Over, nil
	})
	if ending.UID == "" {
		return ending, nil, errors.Join(fmt.Errorf("the pod was evicted, and its ending was not published within %v; does the node %s have crishim and its agent?", timeout, pod.Spec.NodeName), err)
	}
	return ending, kept, nil
}

// judge passes only an ending whose record is whole, and shows nothing wrong. What went wrong before the eviction does not count.
func judge(e api.Ending) error {
	var kinds []string
	for _, f := range e.Gravest() {
		if !f.At.Before(e.Start) {
			kinds = append(kinds, f.Kind)
		}
	}
	switch {
	case kinds != nil:
		return cli.Unhealthy("the rehearsal failed: %s", strings.Join(slices.Compact(kinds), ", "))
	case !e.Over || e.Outcome == api.Unproven || e.Outcome == api.UnderWay || len(e.Gaps) > 0:
		return cli.Unhealthy("the rehearsal proves nothing: the record of the ending is not whole")
	}
	return nil
}

package watch

import (
	"context"
	"encoding/json"
	"regexp"
	"strings"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/rest"
)

// The labels that crishim keeps on its own Node.
const (
	VersionLabel = "crishim.io/version"
	ModeLabel    = "crishim.io/mode"
	ReleaseLabel = "crishim.io/release"
)

const (
	labelTimeout = 15 * time.Second
	// The pause after a write doubles while writes follow each other, as when
	// they fail or a controller keeps taking the labels off. It starts anew
	// after labelsSettled with nothing to write.
	minLabelPause, maxLabelPause = time.Second, 5 * time.Minute
	labelsSettled                = time.Minute
)

// Connector makes a client for one request or a few. A *Client is one.
type Connector interface {
	REST() (*rest.RESTClient, error)
}

// Labels has the value of each label, and "" for one that is absent.
type Labels struct{ Version, Mode, Release string }

func labelsOf(node *corev1.Node) Labels {
	return Labels{node.Labels[VersionLabel], node.Labels[ModeLabel], node.Labels[ReleaseLabel]}
}

var notInLabel = regexp.MustCompile(`[^-_.A-Za-z0-9]`)

// labelValue makes a text fit for a label, which a version with "+" is not.
func labelValue(text string) string {
	text = notInLabel.ReplaceAllString(strings.TrimSpace(text), "_")
	return strings.Trim(text[:min(len(text), validation.LabelValueMaxLength)], "-_.")
}

// Labeller keeps crishim's labels on a Node. It learns what the Node has from a
// watch, and writes only when that differs. Its methods are safe for concurrent use.
type Labeller struct {
	client Connector
	want   func() Labels
	failed func(error)

	// seen is nil while the Node is not known to exist.
	seen atomic.Pointer[seenNode]
	wake chan struct{}
}

type seenNode struct {
	name   string
	labels Labels
}

// NewLabeller returns one that is ready to Run. It calls failed once for each run of errors.
func NewLabeller(client Connector, want func() Labels, failed func(error)) *Labeller {
	return &Labeller{client: client, want: want, failed: failed, wake: make(chan struct{}, 1)}
}

// Saw takes the Node from a watch. It never blocks.
func (l *Labeller) Saw(node *corev1.Node, gone bool) {
	if gone {
		l.seen.Store(nil)
		return
	}
	l.seen.Store(&seenNode{node.Name, labelsOf(node)})
	l.Reconsider()
}

// Reconsider says that the wanted labels may have changed. It never blocks.
func (l *Labeller) Reconsider() {
	select {
	case l.wake <- struct{}{}:
	default:
	}
}

// Follow watches the Node until ctx ends, for a process that has no Watch to call Saw.
func (l *Labeller) Follow(ctx context.Context, client *Client, node string) {
	(&follower[*corev1.Node]{
		client: client, resource: "nodes", field: "metadata.name", node: node,
		forbiddenPause: forbiddenNodePause, health: func(error) {}, saw: l.Saw,
	}).run(ctx)
}

// Run writes until ctx ends.
func (l *Labeller) Run(ctx context.Context) {
	var (
		pause     time.Duration
		pausedTil time.Time
		failing   bool
	)
	for {
		select {
		case <-ctx.Done():
			return
		case <-l.wake:
		}
		seen, want := l.seen.Load(), l.want()
		want = Labels{labelValue(want.Version), labelValue(want.Mode), labelValue(want.Release)}
		if seen == nil || seen.labels == want {
			continue
		}
		err := setLabels(ctx, l.client, seen.name, want)
		if err == nil {
			l.seen.CompareAndSwap(seen, &seenNode{seen.name, want}) // unless the watch has said something newer
		} else if l.Reconsider(); !failing && ctx.Err() == nil {
			l.failed(err)
		}
		if time.Since(pausedTil) > labelsSettled {
			pause = 0
		}
		failing, pause = err != nil, min(max(2*pause, minLabelPause), maxLabelPause)
		pausedTil = time.Now().Add(pause)
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
	}
}

// Unlabel takes crishim's labels off a Node, if there is one and it has any.
func Unlabel(ctx context.Context, connector Connector, name string) error {
	ctx, cancel := context.WithTimeout(ctx, labelTimeout)
	defer cancel()
	client, err := connector.REST()
	if err != nil {
		return err
	}
	var node corev1.Node
	if err := client.Get().Resource("nodes").Name(name).Do(ctx).Into(&node); err != nil && !apierrors.IsNotFound(err) {
		return err
	}
	if labelsOf(&node) == (Labels{}) {
		return nil
	}
	return setLabels(ctx, connector, name, Labels{})
}

func setLabels(ctx context.Context, connector Connector, node string, labels Labels) error {
	ctx, cancel := context.WithTimeout(ctx, labelTimeout)
	defer cancel()
	client, err := connector.REST()
	if err != nil {
		return err
	}
	values := map[string]any{}
	for key, value := range map[string]string{VersionLabel: labels.Version, ModeLabel: labels.Mode, ReleaseLabel: labels.Release} {
		if values[key] = value; value == "" {
			values[key] = nil // which removes it
		}
	}
	patch, err := json.Marshal(map[string]any{"metadata": map[string]any{"labels": values}})
	if err != nil {
		return err
	}
	return client.Patch(types.MergePatchType).Resource("nodes").Name(node).Body(patch).Do(ctx).Error()
}

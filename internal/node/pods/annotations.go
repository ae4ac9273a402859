package pods

import (
	"iter"
	"slices"
	"strconv"
	"strings"

	"github.com/crishim/crishim/internal/order"
)

// Pod annotations, beside those of package order.
const (
	Reserve          = "crishim.io/reserve"
	StopOnCompletion = "crishim.io/stop-on-completion"
	Mode             = "crishim.io/mode"
	KeepLogs         = "crishim.io/keep-logs"
	Drain            = "crishim.io/drain"
	DrainMax         = "crishim.io/drain-max"
	DrainFloor       = "crishim.io/drain-floor"
	DeliverSigterm   = "crishim.io/deliver-sigterm"
)

// AnnotationKeys lists them all.
var AnnotationKeys = []string{
	order.StopOrder, order.StopFirst, Reserve, StopOnCompletion, Mode, KeepLogs, Drain, DrainMax, DrainFloor, DeliverSigterm,
}

// OwnAnnotations picks crishim's annotations from a pod's.
func OwnAnnotations(get func(key string) string) map[string]string {
	own := map[string]string{}
	for _, key := range AnnotationKeys {
		if value := get(key); value != "" {
			own[key] = value
		}
	}
	return own
}

// Misspelt returns a few of the keys that are meant for crishim and are none of its annotations.
func Misspelt(keys iter.Seq[string]) (misspelt []string) {
	const most = 8
	for key := range keys {
		lower := strings.ToLower(key)
		meant := strings.HasPrefix(lower, "crishim") || (strings.Contains(lower, "kill") && strings.Contains(lower, ".crishim."))
		if meant && !slices.Contains(AnnotationKeys, key) && !strings.HasPrefix(key, BeforeKillPrefix) {
			misspelt = append(misspelt, key)
		}
	}
	slices.Sort(misspelt)
	return slices.Clone(misspelt[:min(len(misspelt), most)])
}

// Asks reads an annotation that is "true" or "false". Where the pod has none
// the answer is otherwise, and a value that is not understood means false.
func (p Pod) Asks(annotation string, otherwise bool) (asks, valid bool) {
	switch text := strings.ToLower(strings.TrimSpace(p.Annotations[annotation])); text {
	case "":
		return otherwise, true
	case "yes", "on", "no", "off":
		return text == "yes" || text == "on", true
	case publish:
		return annotation == KeepLogs, annotation == KeepLogs
	default:
		asks, err := strconv.ParseBool(text)
		return asks, err == nil
	}
}

// publish is the value of KeepLogs that also puts the logs into the pod's PodEnding.
const publish = "publish"

// PublishesLogs reports whether the pod asks for that. No configuration can ask in its place.
func (p Pod) PublishesLogs() bool {
	return strings.EqualFold(strings.TrimSpace(p.Annotations[KeepLogs]), publish)
}

package api

import (
	"fmt"
	"hash/fnv"
	"regexp"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"
)

var (
	plainStart   = regexp.MustCompile(`^([a-z0-9][a-z0-9-]{0,44})?`)
	dotsToDashes = strings.NewReplacer(".", "-")
)

// ValidName returns a text that is both a name and a label's value. Another is cut, and gets a hash.
func ValidName(text string) string {
	if len(validation.IsDNS1123Subdomain(text)) == 0 && len(text) <= validation.LabelValueMaxLength {
		return text
	}
	return plainStart.FindString(dotsToDashes.Replace(text)) + Hash(text)
}

// Hash is a short digest that is the same in every process.
func Hash(values ...any) string {
	sum := fnv.New64a()
	_, _ = fmt.Fprintln(sum, values...)
	return fmt.Sprintf("%016x", sum.Sum64())
}

// HarmEventName is that of the Event on a hold that cost a pod something. The proxy and
// the agent both use it, so the pod gets one, from whichever is first.
func HarmEventName(pod, uid string) string { return ValidName(pod) + "." + Hash(uid) }

// SeeExplain is the last sentence of an Event on a pod's ending.
func SeeExplain(pod string) string { return " See: kubectl crishim explain " + pod }

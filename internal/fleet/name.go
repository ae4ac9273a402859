package fleet

import (
	"regexp"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"
)

var (
	plainStart   = regexp.MustCompile(`^([a-z0-9][a-z0-9-]{0,44})?`)
	dotsToDashes = strings.NewReplacer(".", "-")
)

// validName returns a text that is both a name and a label's value. Another is cut, and gets a hash.
func validName(text string) string {
	if len(validation.IsDNS1123Subdomain(text)) == 0 && len(text) <= validation.LabelValueMaxLength {
		return text
	}
	return plainStart.FindString(dotsToDashes.Replace(text)) + hash(text)
}

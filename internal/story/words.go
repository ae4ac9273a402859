package story

import (
	"fmt"
	"strings"
)

func count[N int | int64](n N, noun string) string {
	switch {
	case n == 1:
	case strings.HasSuffix(noun, "s"):
		noun += "es"
	default:
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}

func names(runs []*run) string {
	var all []string
	for _, r := range runs {
		all = append(all, r.Container)
	}
	return strings.Join(all, " and ")
}

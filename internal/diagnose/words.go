package diagnose

import (
	"strings"
)

func names(runs []*run) string {
	var all []string
	for _, r := range runs {
		all = append(all, r.Container)
	}
	return strings.Join(all, " and ")
}

func oneIf(condition bool) int {
	if condition {
		return 1
	}
	return 0
}

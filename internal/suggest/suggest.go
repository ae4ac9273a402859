// Package suggest finds what someone probably meant to type.
package suggest

import (
	"cmp"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
)

// Near returns up to three candidates that resemble typed, the nearest first.
func Near(typed string, candidates []string) []string {
	typed = strings.ToLower(typed)
	distance := map[string]int{}
	var near []string
	for _, candidate := range candidates {
		lower := strings.ToLower(candidate)
		d := levenshtein.ComputeDistance(typed, lower)
		overlaps := len(typed) >= 3 && (strings.Contains(lower, typed) || strings.Contains(typed, lower))
		if _, seen := distance[candidate]; !seen && (overlaps || d <= max(2, len(typed)/4)) {
			distance[candidate] = d
			near = append(near, candidate)
		}
	}
	slices.SortStableFunc(near, func(a, b string) int { return cmp.Compare(distance[a], distance[b]) })
	return near[:min(len(near), 3)]
}

// Hint returns the nearest candidate as a question, or else lists them all.
func Hint(typed string, candidates []string) string {
	if near := Near(typed, candidates); len(near) > 0 {
		return `did you mean "` + near[0] + `"?`
	}
	return "use one of " + strings.Join(candidates, ", ")
}

package order

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// maxNames bounds the work that one annotation can cause.
const maxNames = 256

var containerName = regexp.MustCompile(`^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$`)

// Stages is a sequence of groups of container names.
type Stages [][]string

// Parse reads stages such as "db, ship+agent". Case, spaces and empty items
// make no difference.
func Parse(text string) (Stages, error) {
	var stages Stages
	seen := map[string]bool{}
	for group := range strings.SplitSeq(strings.ToLower(text), ",") {
		var stage []string
		for name := range strings.SplitSeq(group, "+") {
			switch name = strings.TrimSpace(name); {
			case name == "":
				continue
			case !containerName.MatchString(name):
				return nil, fmt.Errorf(`%.64q is not a container name: put "," between stages and "+" within one`, name)
			case seen[name]:
				return nil, fmt.Errorf("%q is named twice", name)
			case len(seen) == maxNames:
				return nil, fmt.Errorf("more than %d containers are named", maxNames)
			}
			seen[name] = true
			stage = append(stage, name)
		}
		if stage != nil {
			stages = append(stages, stage)
		}
	}
	return stages, nil
}

// String is the inverse of Parse.
func (s Stages) String() string {
	groups := make([]string, len(s))
	for i, stage := range s {
		groups[i] = strings.Join(stage, "+")
	}
	return strings.Join(groups, ", ")
}

// index returns the stage that has name, or -1.
func (s Stages) index(name string) int {
	return slices.IndexFunc(s, func(stage []string) bool { return slices.Contains(stage, name) })
}

func (s Stages) isNone() bool { return s.String() == "none" }

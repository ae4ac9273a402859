package runner

import (
	"cmp"
	"fmt"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/crishim/crishim/internal/node/pods"
	"github.com/crishim/crishim/internal/order"
)

const (
	experienceVersion = 1
	maxLessons        = 2048
	// lessonLasts is how long a lesson counts if no later ending bears it out.
	lessonLasts = 30 * 24 * time.Hour
)

type experienceFormat struct {
	Version    int      `json:"version"`
	Containers []lesson `json:"containers"`
}

type lessonKey struct {
	Namespace string `json:"namespace"`
	Workload  string `json:"workload"`
	Container string `json:"container"`
}

// generated is the end of a name that a controller made up, with or without its template's hash.
var generated = regexp.MustCompile(`(-[bcdfghjklmnpqrstvwxz2456789]{6,10})?-[bcdfghjklmnpqrstvwxz2456789]{5}$`)

// keyOf also groups the pods of controllers that crishim does not know, such as Argo Rollouts.
func keyOf(pod pods.Pod, container string) lessonKey {
	workload := pod.Workload
	if strings.HasPrefix(workload, "pod/") {
		workload = generated.ReplaceAllString(workload, "-*")
	}
	return lessonKey{pod.Namespace, workload, container}
}

type lesson struct {
	lessonKey
	NeededMilliseconds int64     `json:"neededMilliseconds,omitempty"`
	DeniedMilliseconds int64     `json:"deniedMilliseconds,omitempty"`
	Recovered          bool      `json:"recovered,omitempty"`
	Relapsed           bool      `json:"relapsed,omitempty"`
	Outlasted          int       `json:"outlasted,omitempty"`
	Learned            time.Time `json:"learned"`
	// Cut is when it was last cut short. What that showed runs out by itself, since no ordinary ending bears it out.
	Cut time.Time `json:"cut,omitzero"`
}

// experience keeps how long each workload's sidecars have needed on this node,
// across restarts and reboots. It is safe for concurrent use.
type experience struct {
	*stateFile
	learning sync.Mutex
	lessons  *lru.Cache[lessonKey, lesson]
}

func newExperience(dir string, warn func(string)) *experience {
	e := &experience{}
	e.lessons, _ = lru.New[lessonKey, lesson](maxLessons) // fails only for a size below 1
	content := func() any { return experienceFormat{experienceVersion, e.lessons.Values()} }
	// A disk that fails is reported by the deadlines, which are beside this file.
	e.stateFile = newStateFile(filepath.Join(dir, "reserves.json"), experienceVersion, content, func(error) {})
	var file experienceFormat
	if err := e.load(&file); err != nil {
		warn(fmt.Sprintf("ignoring the learned reserves in %s: %v", e.path, err))
		return e
	}
	for _, l := range file.Containers {
		e.lessons.Add(l.lessonKey, l)
	}
	return e
}

func (e *experience) of(pod pods.Pod, container string) order.Experience {
	l, known := e.lessons.Get(keyOf(pod, container))
	if !known || time.Since(l.Learned) > lessonLasts {
		return order.Experience{}
	}
	if time.Since(cmp.Or(l.Cut, l.Learned)) > lessonLasts {
		l.DeniedMilliseconds, l.Recovered, l.Relapsed = 0, false, false
	}
	return order.Experience{
		Needed: time.Duration(l.NeededMilliseconds) * time.Millisecond, Denied: time.Duration(l.DeniedMilliseconds) * time.Millisecond,
		Recovered: l.Recovered, Relapsed: l.Relapsed, Outlasted: l.Outlasted,
	}
}

func (e *experience) learn(pod pods.Pod, container string, shown order.Experience) {
	// Any reserve covers this much, and bare pods would otherwise push out the lessons that matter.
	const negligible = time.Second
	e.learning.Lock()
	defer e.learning.Unlock()
	known := e.of(pod, container)
	key, all := keyOf(pod, container), known.With(shown)
	// Only a hold can show that the app no longer waits for its sidecar, so that lesson is left to run out.
	bearsOut := shown.Needed > max(negligible, known.Needed*4/5) && known.Outlasted < order.MostOutlasted
	renews := bearsOut || shown.Denied > 0 || all.Outlasted != known.Outlasted
	if !renews && all.Recovered == known.Recovered {
		return
	}
	last, _ := e.lessons.Peek(key)
	l := lesson{key, all.Needed.Milliseconds(), all.Denied.Milliseconds(), all.Recovered, all.Relapsed, all.Outlasted, last.Learned, time.Time{}}
	if renews {
		l.Learned = time.Now().UTC()
	}
	if shown.Denied > 0 {
		l.Cut = l.Learned
	} else if all.Denied > 0 {
		l.Cut = cmp.Or(last.Cut, last.Learned)
	}
	e.lessons.Add(key, l)
	e.changed()
}

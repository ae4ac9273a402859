package machine

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/crishim/crishim/internal/config"
	"github.com/crishim/crishim/internal/node/pods"
	"github.com/crishim/crishim/internal/order"
	"github.com/crishim/crishim/internal/rules"
	"github.com/crishim/crishim/internal/suggest"
)

// SettingsFor reads a pod's annotations over the node's configuration, and
// lists all that is wrong with them.
func SettingsFor(pod pods.Pod, node *config.Config) (Settings, order.Problems) {
	cfg, a := node.For(pod.Namespace), annotations{pod: pod, containers: slices.Concat(pod.API.Regular, pod.API.Native)}
	for _, c := range pod.Containers {
		a.containers = append(a.containers, c.Name)
	}
	plan, problems := order.New(order.Pod{
		Annotations: pod.Annotations, Containers: a.containers, Regular: pod.API.Regular, Native: pod.API.Native, Traits: pod.Traits,
		OwnReserves: a.reserves(), ConfiguredReserves: cfg.Reserves,
	}, cfg.Sidecars)
	s := Settings{
		Plan: plan, Ceiling: cfg.Ceiling(pod.Namespace), DeliverSigterm: a.flag(pods.DeliverSigterm, cfg.DeliverSigterm),
		Drain: config.Drain{
			Enabled: a.flag(pods.Drain, cfg.Drain.Enabled),
			Max:     a.duration(pods.DrainMax, cfg.Drain.Max), Floor: a.duration(pods.DrainFloor, cfg.Drain.Floor),
		},
	}
	s.PodAsksDrain, _ = pod.Asks(pods.Drain, false)
	a.flag(pods.KeepLogs, false)
	inText, withPod := pod.BeforeKill.Problems(a.containers)
	a.problems.InText, a.problems.WithPod = append(a.problems.InText, inText...), append(a.problems.WithPod, withPod...)
	a.checkMode(cfg)
	a.checkUse(s)
	return s, order.Problems{InText: append(problems.InText, a.problems.InText...), WithPod: append(problems.WithPod, a.problems.WithPod...)}
}

// annotations reads one pod's, and gathers what is wrong with them.
type annotations struct {
	pod        pods.Pod
	containers []string
	problems   order.Problems
}

func (a *annotations) complain(key, format string, args ...any) {
	a.problems.InText = append(a.problems.InText, key+": "+fmt.Sprintf(format, args...))
}

func (a *annotations) flag(key string, otherwise bool) bool {
	asks, valid := a.pod.Asks(key, otherwise)
	if !valid {
		a.complain(key, `the value is neither "true" nor "false"`)
	}
	return asks
}

func (a *annotations) duration(key string, otherwise time.Duration) time.Duration {
	text := a.pod.Annotations[key]
	if text == "" {
		return otherwise
	}
	d, err := config.ParseDuration(text)
	if err != nil {
		a.complain(key, "%v", err)
		return otherwise
	}
	return d
}

// reserves reads items such as "ship=15s, db=5s", and keeps those that are good.
func (a *annotations) reserves() map[string]time.Duration {
	const mostItems = 64
	reserves := map[string]time.Duration{}
	items := strings.FieldsFunc(strings.ToLower(a.pod.Annotations[pods.Reserve]), func(r rune) bool { return r == ',' || r == '\n' })
	for _, item := range items[:min(len(items), mostItems)] {
		name, value, _ := strings.Cut(item, "=")
		name = strings.TrimSpace(name)
		switch reserve, err := config.ParseDuration(value); {
		case strings.TrimSpace(item) == "":
		case err != nil:
			a.complain(pods.Reserve, `%.64q is not NAME=DURATION, such as "ship=15s", and is passed over`, strings.TrimSpace(item))
		case !slices.Contains(a.containers, name):
			a.problems.WithPod = append(a.problems.WithPod, fmt.Sprintf("%s: the pod has no container %.64q", pods.Reserve, name))
		default:
			reserves[name] = max(reserves[name], reserve)
		}
	}
	return reserves
}

func (a *annotations) checkMode(cfg *config.Config) {
	enforced := slices.ContainsFunc(Rules, func(name string) bool { return cfg.ModeOf(name) == config.Enforce })
	switch mode := rules.AskedMode(a.pod); {
	case mode != config.Enforce && mode != config.Observe:
		a.complain(pods.Mode, "%.64q is not a mode; this pod is only observed", mode)
	case mode == config.Enforce && a.pod.Annotations[pods.Mode] != "" && !enforced:
		a.complain(pods.Mode, "a pod cannot turn enforcing on, and this node only observes its namespace")
	}
}

// checkUse finds annotations that can have no effect.
func (a *annotations) checkUse(s Settings) {
	for _, key := range a.pod.Misspelt {
		a.complain(fmt.Sprintf("%.64q", key), "there is no such annotation; %s", suggest.Hint(key, append(slices.Clip(pods.AnnotationKeys), pods.BeforeKillPrefix+"CONTAINER")))
	}
	for key, asks := range map[string]bool{pods.StopOnCompletion: a.flag(pods.StopOnCompletion, false), pods.Drain: s.PodAsksDrain} {
		if asks && a.pod.API.Regular == nil {
			a.problems.WithPod = append(a.problems.WithPod, key+": this needs the API watch, which has not shown this pod")
		}
	}
	if !s.Drain.Enabled && a.pod.Annotations[pods.Drain] == "" && cmp.Or(a.pod.Annotations[pods.DrainMax], a.pod.Annotations[pods.DrainFloor]) != "" {
		a.complain(pods.Drain, `a limit or a floor is set, and does nothing unless this is "true"`)
	}
}

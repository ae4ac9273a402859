package pods

import (
	"testing"
	"time"
)

func TestWorkload(t *testing.T) {
	for _, c := range []struct{ pod, label, value, want string }{
		{"web-7d9f8-x2k4p", "pod-template-hash", "7d9f8", "deployment/web"},
		{"db-0", "statefulset.kubernetes.io/pod-name", "db-0", "statefulset/db"},
		{"agent-x2k4p", "pod-template-generation", "3", "daemonset/agent"},
		{"load-2-x2k4p", "job-name", "load-2", "job/load-2"},
		{"backup-29384756-x2k4p", "job-name", "backup-29384756", "cronjob/backup"},
		{"bare", "", "", "pod/bare"},
	} {
		if got := workload(c.pod, func(key string) string { return map[string]string{c.label: c.value}[key] }); got != c.want {
			t.Errorf("%s: %s, want %s", c.pod, got, c.want)
		}
	}
}

func TestADeletionCountsFromTheFirstAndOnlyShortens(t *testing.T) {
	first := time.Now()
	later := first.Add(time.Second)
	got := Deletion{}.With(first, 30).With(later, 10).With(later, 20).With(later, 0).With(later.Add(time.Second), 0)
	if want := (Deletion{Seen: first, Grace: 10, FirstGrace: 30, Shortened: true, Forced: later}); got != want {
		t.Errorf("%+v, want %+v", got, want)
	}
}

package order

import (
	"strings"
	"testing"
	"time"
)

func TestReadHook(t *testing.T) {
	sh := func(script string) []string { return []string{"/bin/sh", "-c", script} }
	for _, c := range []struct {
		command []string
		want    Hook
	}{
		{[]string{"/bin/sleep", "20"}, Hook{Sleeps: 20 * time.Second, Lead: 20 * time.Second}},
		{sh("sleep 1m; echo done >/proc/1/fd/1 2>&1; sleep '0.5'"), Hook{Sleeps: 60500 * time.Millisecond, Lead: 60500 * time.Millisecond}},
		{[]string{"pilot-agent", "request", "--debug-port=15020", "POST", "drain"}, Hook{}},
		{sh("curl -X POST localhost:15000/drain_listeners?inboundonly; while [ $(netstat -plnt | grep -v envoy | wc -l) -ne 0 ]; do sleep 1; done"), Hook{Sleeps: time.Second}},
		{sh("(sleep 20; kill -9 1) & nginx -s quit"), Hook{Acts: true, Sleeps: 20 * time.Second}},
		{sh("sleep 1 & sleep 2; [ -f /slow ] && sleep 4; sleep 8 | nginx -s quit"), Hook{Acts: true, Sleeps: 15 * time.Second, Lead: 2 * time.Second}},
		{sh(`sh -c "sleep 3" & nginx -s quit`), Hook{Acts: true, Sleeps: 3 * time.Second}},
		{[]string{"/bin/sh", "-ec", "/bin/sleep 5 && /bin/vault token revoke -self"}, Hook{Acts: true, Sleeps: 5 * time.Second, Lead: 5 * time.Second}},
		{sh("nginx -s quit; sleep 9"), Hook{Acts: true, Sleeps: 9 * time.Second}},
		{[]string{"pilot-agent", "request", "POST", "quitquitquit"}, Hook{Acts: true}},
		{sh("wget -qO- localhost:9091/quitquitquit"), Hook{Acts: true}},
		{sh("echo >/tmp/quit"), Hook{Acts: true}},
		{sh("echo $(kill 1)"), Hook{Acts: true}},
		{sh(`sh -c "kill 1"`), Hook{Acts: true}},
		{sh("if then"), Hook{Acts: true}},
		{sh(strings.Repeat("(", 1<<20)), Hook{Acts: true}},
		{[]string{"sh", "/hooks/stop.sh"}, Hook{Acts: true}},
		{[]string{"sh", "-c"}, Hook{Acts: true}},
	} {
		if got := ReadHook(c.command); got != c.want {
			t.Errorf("%.80q: got %+v, want %+v", c.command, got, c.want)
		}
	}
}

// FuzzHooks checks that no script gives a time that cannot be added to a deadline.
func FuzzHooks(f *testing.F) {
	f.Add("sleep -9223372036.854775808; sleep 2562047h <<EOF\n$(a)\nEOF")
	f.Fuzz(func(t *testing.T, script string) {
		if h := ReadHook([]string{"sh", "-c", script}); h.Sleeps < 0 || h.Sleeps > Forever {
			t.Errorf("%+v", h)
		}
	})
}

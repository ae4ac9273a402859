package order

import (
	"strings"
	"testing"
)

func TestKindOfHook(t *testing.T) {
	sh := func(script string) []string { return []string{"/bin/sh", "-c", script} }
	for want, commands := range map[Hook][][]string{
		OnlyWaits: {
			{"/bin/sleep", "20"}, sh("sleep 20"), sh(`sleep "${WAIT}"`), {"bash", "-e", "-c", "sleep 5 || true"},
			sh("echo leaving > /proc/1/fd/1; sleep 5\n"),
			sh("while [ $(netstat -plunt | grep tcp | grep -v envoy | wc -l | xargs) -ne 0 ]; do sleep 1; done"),
		},
		BeginsDrain: {
			{"pilot-agent", "request", "--debug-port=15020", "POST", "drain"},
			sh("curl -X POST localhost:15000/drain_listeners?inboundonly; while [ $(netstat -plnt | grep -v envoy | wc -l) -ne 0 ]; do sleep 1; done"),
			sh("wget -qO- --post-data '' localhost:9901/healthcheck/fail && sleep 20"),
			sh("curl -XPOST 'localhost:15000/drain_listeners?inboundonly&graceful'; sleep 20"),
			sh(`curl -XPOST localhost:15000/drain_listeners?graceful\&inboundonly -s`),
			sh("curl -XPOST localhost:15000/healthcheck/fail >/dev/null 2>&1"), sh("pilot-agent request POST drain &> /dev/null"),
		},
		Acts: {
			{"pilot-agent", "request", "POST", "quitquitquit"}, {"sh", "/hooks/stop.sh"}, {"sh", "-c"},
			{"/bin/sh", "-ec", "/bin/sleep 5 && /bin/vault token revoke -self"},
			sh("flush; sleep $WAIT"), sh("nginx -s quit; sleep 9"), sh("sleep 1 & nginx -s quit"), sh("sleep 8 | nginx -s quit"),
			sh("wget -qO- localhost:9091/quitquitquit"), sh("curl localhost:15000/drain_listeners; kill 1"),
			sh("curl localhost:2020/drain-and-quit"), sh("curl http://drain.local/quit"), sh("curl localhost:15000/drain >/tmp/quit"),
			sh("echo >/tmp/quit"), sh("echo $(kill 1)"), sh("sleep `kill 1`"), sh(`sh -c "kill 1"`),
			sh("while [ $(ss | xargs kill) ]; do sleep 1; done"), sh(strings.Repeat("(", 1<<20)),
		},
	} {
		for _, command := range commands {
			if got := KindOfHook(command); got != want {
				t.Errorf("%.80q: got kind %d, want %d", command, got, want)
			}
		}
	}
}

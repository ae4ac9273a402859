package order

import "testing"

func TestAHookMaySignalUnlessEachOfItsCommandsIsKnown(t *testing.T) {
	for script, want := range map[string]bool{
		"sleep 5": false, "touch /tmp/leaving; sleep 5": false, "curl -X POST localhost/deregister && sleep 3": false, "date >/tmp/log": false,
		"sleep 1 && kill -TERM $(cat /tmp/pid)": true, "pkill worker": true, "nginx -s quit": true, "/scripts/stop.sh": true,
		"echo $(kill 7)": true, "echo 7 | xargs kill": true, "touch x & kill 7": true, "rmq-stop": true,
	} {
		if got := MaySignal([]string{"/bin/sh", "-c", script}); got != want {
			t.Errorf("%q: got %t", script, got)
		}
	}
}

package kernel

import (
	"encoding/json"
	"fmt"
	"net"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/crishim/crishim/internal/api"
)

// silentServer takes connections, and answers none.
func silentServer(t *testing.T, address string) (host string, port int) {
	listener, err := net.Listen("tcp", address)
	must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	at := listener.Addr().(*net.TCPAddr)
	return at.IP.String(), at.Port
}

func TestActivityNamesWhoWaitsAndWhoWorks(t *testing.T) {
	host, port := silentServer(t, "127.0.0.1:0")
	// The client runs as another user, and idle processes outnumber the room.
	b := newBox(t).start(syscall.CLONE_NEWPID, fmt.Sprintf(`for i in $(seq %d); do sleep 1000 & done
PASSWORD=%s setpriv --reuid 1234 bash -c 'exec 3<>/dev/tcp/%s/%d 4<>/dev/tcp/%[3]s/%[4]d; exec tail -f /dev/null %[2]s 2>/dev/null' &
yes >/dev/null &
echo ready; wait`, 2*MaxProcesses, secret, host, port), 1)
	b.awaitProgram("tail")
	c := b.open()
	var activity Activity
	eventually(t, "yes to use the CPU", func() bool {
		var err error
		activity, err = c.Activity(50 * time.Millisecond)
		must(t, err)
		return activity.Unseen == "" && activity.Processes[0].Name == "yes"
	})
	want := api.Connection{Protocol: "tcp", State: api.Connected, Peer: fmt.Sprint(host, ":", port), Count: 2}
	if client := activity.Processes[1]; client.Name != "tail" || client.State != api.Sleeping || !slices.Equal(client.Connections, []api.Connection{want}) {
		t.Errorf("the second process is %+v", client)
	}
	if text, _ := json.Marshal(activity); len(activity.Processes) != MaxProcesses || activity.Count != 2*MaxProcesses+3 || strings.Contains(string(text), secret) {
		t.Errorf("the activity is %s", text)
	}
}

func TestConnectionsAreSummedUpAndBounded(t *testing.T) {
	all := []api.Connection{{State: api.Listening, Port: 80}, {State: api.Connected, Port: 80, Unread: 5}, {State: api.Connected, Port: 80, Unread: 2}}
	if kept, more := summarize(all); more != 0 || kept[0] != (api.Connection{State: api.Connected, Port: 80, Count: 2, Unread: 7}) {
		t.Errorf("kept %+v", kept)
	}
	for i := range 100 {
		all = append(all, api.Connection{State: api.Connected, Peer: fmt.Sprint("192.0.2.1:", i)})
	}
	all = append(all, api.Connection{State: api.Connecting, Peer: "192.0.2.2:5432"})
	if kept, more := summarize(all); len(kept) != MaxConnections || more != len(all)-MaxConnections || kept[0].State != api.Connecting {
		t.Errorf("kept %+v, and %d more", kept, more)
	}
}

func TestAPortOnLoopbackRefusesAHook(t *testing.T) {
	_, loopback := silentServer(t, "127.0.0.1:0")
	_, open := silentServer(t, ":0")
	c := newBox(t).start(syscall.CLONE_NEWPID, "echo ready; sleep 1000", 1).open()
	for port, want := range map[int]bool{loopback: true, open: false} {
		if refuses, err := c.Refuses(port); err != nil || refuses != want {
			t.Errorf("got %v, %v; want %v", refuses, err, want)
		}
	}
}

func TestASignalGoesOnlyToTheTopmostHandlers(t *testing.T) {
	b := newBox(t).start(syscall.CLONE_NEWPID, `sleep 1000 &
sh -c 'trap "echo master got it" USR1; eval "$PRELUDE"; worker child USR1 & while :; do wait; done' &
wait`, 1)
	c := b.open()
	if processes, err := c.SignalHandlers("SIGUSR2"); processes != 0 || err != nil {
		t.Errorf("a signal that none handles went to %d processes, %v", processes, err)
	}
	if processes, err := c.SignalHandlers("SIGUSR1"); processes != 1 || err != nil {
		t.Errorf("it went to %d processes, %v", processes, err)
	}
	b.await("master got it", 1)
}

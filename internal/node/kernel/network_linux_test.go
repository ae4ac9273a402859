package kernel

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// machine is a network namespace.
type machine struct{ *box }

func newMachine(t testing.TB) machine {
	return machine{newBox(t).start(unix.CLONE_NEWNET, "ip link set lo up; echo ready; exec sleep 1000", 1)}
}

func (m machine) sh(script string, args ...any) {
	m.t.Helper()
	if out, err := exec.Command("nsenter", "-t", strconv.Itoa(m.pid), "-n", "sh", "-ec", fmt.Sprintf(script, args...)).CombinedOutput(); err != nil {
		m.t.Fatalf("%s: %v: %s", script, err, out)
	}
}

func (m machine) in(f func() error) error {
	namespace, err := os.Open(fmt.Sprintf("/proc/%d/ns/net", m.pid))
	must(m.t, err)
	defer namespace.Close()
	return inNamespace(namespace, f)
}

// serve echoes on a port, over IPv4 and IPv6. It leaves a message that begins with '?' unanswered.
// stop closes the port and its connections.
func (m machine) serve(port string) (stop func()) {
	var listener net.Listener
	must(m.t, m.in(func() (err error) { listener, err = net.Listen("tcp", ":"+port); return err }))
	var mu sync.Mutex
	open := []io.Closer{listener}
	stop = func() {
		mu.Lock()
		defer mu.Unlock()
		for _, c := range open {
			_ = c.Close()
		}
	}
	m.t.Cleanup(stop)
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			mu.Lock()
			open = append(open, conn)
			mu.Unlock()
			go echo(conn)
		}
	}()
	return stop
}

func echo(conn net.Conn) {
	defer conn.Close()
	message := make([]byte, requestSize)
	for size, err := conn.Read(message); err == nil; size, err = conn.Read(message) {
		if message[0] != '?' {
			_, _ = conn.Write(message[:size])
		}
	}
}

const requestSize = 2 * smallTalk

func (m machine) dial(network, address string) (conn net.Conn, err error) {
	err = m.in(func() (err error) { conn, err = net.DialTimeout(network, address, 10*time.Second); return err })
	if err == nil {
		m.t.Cleanup(func() { _ = conn.Close() })
	}
	return conn, err
}

func (m machine) isRefused(address string) {
	m.t.Helper()
	if _, err := m.dial("tcp", address); err == nil {
		m.t.Fatal(address, " is open")
	}
}

// connect makes a request, and keeps its connection.
func (m machine) connect(address string) net.Conn {
	m.t.Helper()
	conn, err := m.dial("tcp", address)
	must(m.t, err)
	ask(m.t, conn)
	return conn
}

func (m machine) request(address string) { m.t.Helper(); _ = m.connect(address).Close() }

func ask(t testing.TB, conn net.Conn) {
	t.Helper()
	_, err := conn.Write(make([]byte, requestSize))
	if err == nil {
		_, err = io.ReadFull(conn, make([]byte, requestSize))
	}
	must(t, err)
}

func askInVain(t testing.TB, conn net.Conn) {
	t.Helper()
	_, err := conn.Write([]byte(strings.Repeat("?", requestSize)))
	must(t, err)
	time.Sleep(100 * time.Millisecond) // the kernel's clock ticks, and its delayed ACK goes
}

// lan is a node with a pod and another machine on its bridge. The pod serves
// 8080, and 15006, to which a mesh's rule redirects 80.
type lan struct {
	testing.TB
	node, pod, other machine
	network          *Network
	monitoring       Monitoring
	stopApp          func()
}

func newLAN(t testing.TB) *lan {
	l := &lan{TB: t, node: newMachine(t), pod: newMachine(t), other: newMachine(t)}
	l.node.sh(`ip link add eth0 type bridge
		ip link add pod up master eth0 type veth peer name eth0 netns %d
		ip link add other up master eth0 type veth peer name eth0 netns %d`, l.pod.pid, l.other.pid)
	for i, m := range []machine{l.node, l.pod, l.other} {
		m.sh("ip addr add 192.0.2.%d/24 dev eth0; ip addr add 2001:db8::%[1]d/64 dev eth0 nodad; ip link set eth0 up", i+1)
	}
	l.stopApp = l.pod.serve("8080")
	l.pod.serve("15006")
	l.other.serve("8080")
	return l
}

func (l *lan) open() {
	l.Helper()
	must(l, l.node.in(func() (err error) { l.network, err = OpenNetwork(l.pod.id, sandboxStatus(l.pod.pid, "")); return err }))
	l.Cleanup(l.network.Close)
}

// expect looks once, and compares with the words of findings.
func (l *lan) expect(want, after string) Traffic {
	l.Helper()
	got, err := l.network.Look(l.monitoring)
	if findings(got) != want || err != nil {
		l.Errorf("after %s: got %q and %v, want %q", after, findings(got), err, want)
	}
	return got
}

func TestRequestsAreSeen(t *testing.T) {
	l := newLAN(t)
	l.pod.sh("for t in iptables ip6tables; do $t -t nat -A PREROUTING -p tcp --dport 80 -j REDIRECT --to-ports 15006; done")
	addresses := []string{"192.0.2.2:8080", "[2001:db8::2]:8080", "192.0.2.2:80", "[2001:db8::2]:80"}
	var kept []net.Conn
	for _, address := range addresses {
		kept = append(kept, l.other.connect(address))
	}
	l.open()
	l.monitoring.Drains = true
	time.Sleep(calmTime)
	l.expect("", "requests that were answered before it was opened")
	for i, address := range addresses {
		ask(t, kept[i])
		l.expect("arrived chatter", "a request on a kept-alive connection to "+address)
		l.other.request(address)
		l.expect("arrived work", "a short connection to "+address)
		_ = kept[i].Close()
		l.expect("", "a connection was closed")
	}
	l.other.connect(addresses[0])
	l.expect("arrived work", "a new connection that stays open")
	l.expect("", "it fell idle")
	l.network.Close()
	if _, err := l.network.Look(Monitoring{}); err == nil {
		t.Error("a closed Network reports no traffic")
	}
}

func TestWhatAnExitLoses(t *testing.T) {
	l := newLAN(t)
	l.other.connect("192.0.2.2:8080") // and stays idle
	early, err := l.other.dial("tcp", "[2001:db8::2]:8080")
	must(t, err)
	askInVain(t, early)
	l.open()
	l.expect("work", "a request from before the watch")
	askInVain(t, l.other.connect("192.0.2.2:8080"))
	l.expect("arrived work", "another request")
	l.stopApp()
	l.expect("cut=2", "the app's exit")
	l.other.isRefused("192.0.2.2:8080")
	l.expect("arrived work refused=1", "a refused connection")
	l.other.isRefused("192.0.2.2:9")
	l.expect("arrived work", "a connection to a port that never was open")
}

func TestARequestThatFollowsAnAnswerAtOnceIsAwaited(t *testing.T) {
	l := newLAN(t)
	conn := l.other.connect("192.0.2.2:8080")
	askInVain(t, conn)
	l.open()
	l.monitoring.Drains = true
	time.Sleep(calmTime)
	l.expect("chatter", "a request in the same tick as the last answer")
}

func TestDatagrams(t *testing.T) {
	l := newLAN(t)
	var server net.PacketConn
	must(t, l.pod.in(func() (err error) { server, err = net.ListenPacket("udp", ":53"); return err }))
	l.open()
	send := func(from machine, address string) {
		conn, err := from.dial("udp", address)
		must(t, err)
		_, _ = conn.Write([]byte("query"))
		_ = conn.SetReadDeadline(time.Now().Add(100 * time.Millisecond))
		_, _ = conn.Read(make([]byte, 1))
	}
	send(l.pod, "192.0.2.3:53")
	l.expect("", "the pod's own query")
	for _, address := range []string{"192.0.2.2:53", "[2001:db8::2]:53"} {
		send(l.other, address)
		l.expect("arrived work", "a query to "+address)
	}
	_ = server.Close()
	send(l.other, "192.0.2.2:53")
	l.expect("arrived work refused=1", "a query to the closed port")
}

func TestIPv6ExtensionHeadersHideNoRequest(t *testing.T) {
	for name, option := range map[string]int{"hop by hop": unix.IPV6_HOPOPTS, "destination": unix.IPV6_DSTOPTS} {
		l := newLAN(t)
		l.open()
		dialer := net.Dialer{Control: func(_, _ string, c syscall.RawConn) (err error) {
			const padding = "\x00\x00\x01\x04\x00\x00\x00\x00"
			_ = c.Control(func(fd uintptr) { err = unix.SetsockoptString(int(fd), unix.IPPROTO_IPV6, option, padding) })
			return err
		}}
		var conn net.Conn
		must(t, l.other.in(func() (err error) { conn, err = dialer.Dial("tcp", "[2001:db8::2]:8080"); return err }))
		ask(t, conn)
		l.expect("arrived work", "a request with options for "+name)
		l.expect("", "its answer")
		askInVain(t, conn)
		l.stopApp()
		l.expect("arrived work cut=1", "a second one, and the app's exit")
		_ = conn.Close()
	}
}

func TestThePodsOwnTrafficIsNone(t *testing.T) {
	l := newLAN(t)
	l.pod.sh("iptables -t nat -A OUTPUT -p tcp --dport 80 -j REDIRECT --to-ports 15006")
	addresses := []string{"127.0.0.1:8080", "[::1]:8080", "192.0.2.2:8080", "[2001:db8::2]:8080", "192.0.2.3:8080", "[2001:db8::3]:8080", "192.0.2.3:80"}
	var kept []net.Conn
	for _, address := range addresses {
		kept = append(kept, l.pod.connect(address))
	}
	l.open()
	for i, address := range addresses {
		ask(t, kept[i])
		l.pod.request(address)
		l.expect("", "the pod's own requests to "+address)
	}
	l.node.sh("ip link set eth0 type bridge ageing_time 0") // it floods every port
	l.node.request("192.0.2.3:8080")
	l.expect("", "a request to another machine")
}

func TestProbesAreToldFromRequests(t *testing.T) {
	l := newLAN(t)
	l.open()
	l.monitoring.Probes = []Probe{{Port: 8080, Every: time.Hour}}
	l.other.request("192.0.2.2:8080")
	l.expect("arrived work", "a request from elsewhere to the probed port")
	l.node.request("192.0.2.2:15006")
	l.expect("arrived work", "a request from the node to another port")
	l.node.request("192.0.2.2:8080")
	l.expect("", "a probe")
	l.node.request("192.0.2.2:8080")
	l.expect("arrived work", "a request from the node within the probe's period")
	l.monitoring.Ports = []uint16{15006}
	l.other.request("192.0.2.2:15006")
	l.expect("", "a scrape of a port that serves nothing else")
}

func TestAProxyIsStrandedByItsServer(t *testing.T) {
	l := newLAN(t)
	l.pod.connect("127.0.0.1:8080")
	l.open()
	proxy := func(want, after string) Port {
		t.Helper()
		ports := l.expect(want, after).Ports
		return ports[slices.IndexFunc(ports, func(p Port) bool { return !p.UsedInside })]
	}
	l.stopApp()
	if p := proxy("", "the app closed its port"); p.Stranded || p.HasClients {
		t.Errorf("with no clients: %+v", p)
	}
	l.other.connect("192.0.2.2:15006")
	l.pod.isRefused("127.0.0.1:8080")
	if p := proxy("arrived work", "a request"); !p.Stranded || !p.HasClients || p.Failed != 1 {
		t.Errorf("with a client: %+v", p)
	}
}

func TestAContainerHoldsItsOwnSockets(t *testing.T) {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM, 0) // a child inherits it
	must(t, err)
	holder := newBox(t).start(hostPIDs, "echo ready; exec sleep 1000", 1)
	var stat unix.Stat_t
	must(t, errors.Join(unix.Fstat(fd, &stat), unix.Close(fd)))
	for b, want := range map[*box]int{holder: 1, newBox(t).start(hostPIDs, "echo ready; exec sleep 1000", 1): 0} {
		if held, err := b.open().Holds([]uint32{uint32(stat.Ino)}); len(held) != want || err != nil {
			t.Errorf("it holds %v, with %v; want %d", held, err, want)
		}
	}
}

func TestNetworksThatCannotBeSeen(t *testing.T) {
	pod, onHost := newMachine(t), newBox(t).start(hostPIDs, "exec sleep 1000", 0)
	saysHost := &cri.PodSandboxStatus{Linux: &cri.LinuxPodSandboxStatus{Namespaces: &cri.Namespace{Options: &cri.NamespaceOption{Network: cri.NamespaceMode_NODE}}}}
	saysAddress := &cri.PodSandboxStatus{Network: &cri.PodSandboxNetworkStatus{Ip: "192.0.2.2"}}
	for _, c := range []struct {
		id     string
		status []byte
		reason string
	}{
		{onHost.id, sandboxStatus(onHost.pid, ""), "host's network"},
		{pod.id, encode(&cri.PodSandboxStatusResponse{Status: saysHost, Info: info(pod.pid, "")}), "host's network"},
		{pod.id, sandboxStatus(pod.pid, `, "runtimeType": "io.containerd.kata.v2"`), "Kata"},
		{pod.id, sandboxStatus(pod.pid, `, "runtimeType": "io.containerd.runsc.v1"`), "gVisor"},
		{pod.id, encode(&cri.PodSandboxStatusResponse{Status: saysAddress, Info: info(pod.pid, "")}), "not in the node's kernel"},
		{pod.id, sandboxStatus(onHost.pid, ""), "cgroup"},
	} {
		if _, err := OpenNetwork(c.id, c.status); err == nil || !strings.Contains(err.Error(), c.reason) {
			t.Errorf("got %v, want %q", err, c.reason)
		}
	}
}

func FuzzKernelMessages(f *testing.F) {
	f.Add(append([]byte{0x45, 9: unix.IPPROTO_TCP}, make([]byte, 200)...))
	f.Add(append([]byte{0x60, 6: unix.IPPROTO_HOPOPTS, 40: unix.IPPROTO_TCP}, make([]byte, 200)...))
	f.Fuzz(func(t *testing.T, data []byte) {
		if p, ok := parsePacket(data, len(data), true); ok && (!p.pod.IsValid() || !p.peer.IsValid()) {
			t.Errorf("it read %v", p)
		}
		if s, err := parseSocket(data); err == nil && !s.local.IsValid() {
			t.Errorf("it read %v", s)
		}
	})
}

package kernel

import (
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"strconv"
	"strings"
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

// serve echoes on a port, over IPv4 and IPv6.
func (m machine) serve(port string) {
	var listener net.Listener
	must(m.t, m.in(func() (err error) { listener, err = net.Listen("tcp", ":"+port); return err }))
	m.t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func() { _, _ = io.Copy(conn, conn); _ = conn.Close() }()
		}
	}()
}

// connect makes a request, and keeps its connection.
func (m machine) connect(address string) net.Conn {
	m.t.Helper()
	var conn net.Conn
	must(m.t, m.in(func() (err error) { conn, err = net.DialTimeout("tcp", address, 10*time.Second); return err }))
	m.t.Cleanup(func() { _ = conn.Close() })
	ask(m.t, conn)
	return conn
}

func (m machine) request(address string) { m.t.Helper(); _ = m.connect(address).Close() }

func ask(t testing.TB, conn net.Conn) {
	t.Helper()
	_, err := conn.Write([]byte{1})
	if err == nil {
		_, err = conn.Read([]byte{0})
	}
	must(t, err)
}

// lan is a node with a pod and another machine on its bridge. The pod serves
// 8080, and 15006, to which a mesh's rule redirects 80.
type lan struct {
	testing.TB
	node, pod, other machine
	network          *Network
}

func newLAN(t testing.TB) *lan {
	l := &lan{TB: t, node: newMachine(t), pod: newMachine(t), other: newMachine(t)}
	l.node.sh(`ip link add eth0 type bridge
		ip link add pod up master eth0 type veth peer name eth0 netns %d
		ip link add other up master eth0 type veth peer name eth0 netns %d`, l.pod.pid, l.other.pid)
	for i, m := range []machine{l.node, l.pod, l.other} {
		m.sh("ip addr add 192.0.2.%d/24 dev eth0; ip addr add 2001:db8::%[1]d/64 dev eth0 nodad; ip link set eth0 up", i+1)
	}
	l.pod.serve("8080")
	l.pod.serve("15006")
	l.other.serve("8080")
	return l
}

func (l *lan) open() {
	l.Helper()
	must(l, l.node.in(func() (err error) { l.network, err = OpenNetwork(l.pod.id, sandboxStatus(l.pod.pid, "")); return err }))
	l.Cleanup(l.network.Close)
}

func (l *lan) expect(want int64, after string, probes ...Probe) {
	l.Helper()
	if got, err := l.network.Requests(probes); got != want || err != nil {
		l.Errorf("after %s: got %d requests and %v, want %d", after, got, err, want)
	}
}

func TestRequestsAreCounted(t *testing.T) {
	l := newLAN(t)
	l.pod.sh("for t in iptables ip6tables; do $t -t nat -A PREROUTING -p tcp --dport 80 -j REDIRECT --to-ports 15006; done")
	addresses := []string{"192.0.2.2:8080", "[2001:db8::2]:8080", "192.0.2.2:80", "[2001:db8::2]:80"}
	var kept []net.Conn
	for _, address := range addresses {
		kept = append(kept, l.other.connect(address))
	}
	l.open()
	l.expect(0, "requests that came before it was opened")
	for i, address := range addresses {
		ask(t, kept[i])
		l.expect(1, "a request on a kept-alive connection to "+address)
		l.other.request(address)
		l.other.request(address)
		l.expect(2, "two short connections to "+address)
		_ = kept[i].Close()
		l.expect(0, "a connection was closed")
	}
	l.other.connect(addresses[0])
	l.expect(1, "a new connection that stays open")
	if l.other.in(func() error { _, err := net.Dial("tcp", "192.0.2.2:9"); return err }) == nil {
		t.Fatal("the port is open")
	}
	l.expect(1, "a refused connection")
	l.network.Close()
	if _, err := l.network.Requests(nil); err == nil {
		t.Error("a closed Network reports no traffic")
	}
}

func TestAPodsFirstClientIsFollowed(t *testing.T) {
	l := newLAN(t)
	l.open()
	conn := l.other.connect("192.0.2.2:8080")
	l.expect(1, "it connected")
	l.expect(0, "nothing more")
	time.Sleep(firstRequest)
	ask(t, conn)
	l.expect(1, "its second request")
}

func TestThePodsOwnTrafficIsNotCounted(t *testing.T) {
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
		l.expect(0, "the pod's own requests to "+address)
	}
	l.node.sh("ip link set eth0 type bridge ageing_time 0") // it floods every port
	l.node.request("192.0.2.3:8080")
	l.expect(0, "a request to another machine")
}

func TestProbesAreToldFromRequests(t *testing.T) {
	l := newLAN(t)
	l.open()
	probe := Probe{Port: 8080, Every: time.Hour}
	l.other.request("192.0.2.2:8080")
	l.expect(1, "a request from elsewhere to the probed port", probe)
	l.node.request("192.0.2.2:15006")
	l.expect(1, "a request from the node to another port", probe)
	l.node.request("192.0.2.2:8080")
	l.expect(0, "a probe", probe)
	l.node.request("192.0.2.2:8080")
	l.expect(1, "a request from the node within the probe's period", probe)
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

var (
	nodeAddress = netip.MustParseAddr("192.0.2.1")
	probedPort  = netip.MustParseAddrPort("192.0.2.2:8080")
)

func counterAt(start time.Time) *requestCounter {
	return newRequestCounter(map[netip.Addr]bool{probedPort.Addr(): true}, map[netip.Addr]bool{nodeAddress: true}, start)
}

// countFromNode counts connections from the node to the probed port, which
// arrive at those milliseconds, in calls that are so far apart.
func countFromNode(arrivals []int, callEvery int, probes ...Probe) (requests int64) {
	at := func(ms int) time.Time { return time.Unix(1e9, 0).Add(time.Duration(ms) * time.Millisecond) }
	counter := counterAt(at(0))
	for now := callEvery; len(arrivals) > 0; now += callEvery {
		var syns []syn
		for ; len(arrivals) > 0 && arrivals[0] <= now; arrivals = arrivals[1:] {
			syns = append(syns, syn{netip.AddrPortFrom(nodeAddress, uint16(arrivals[0])), probedPort})
		}
		requests += counter.countConnections(syns, probes, at(now))
	}
	return requests
}

func TestEachProbeExcusesOneConnectionAPeriod(t *testing.T) {
	second, ten := Probe{8080, time.Second}, Probe{8080, 10 * time.Second}
	for name, c := range map[string]struct {
		arrivals  []int
		callEvery int
		probes    []Probe
		want      int64
	}{
		"on time":                 {[]int{100, 1100, 2100, 3100}, 250, []Probe{second}, 0},
		"one is late":             {[]int{100, 1600, 2100, 3100}, 250, []Probe{second}, 0},
		"crishim is late":         {[]int{100, 1100, 2100, 3100}, 3500, []Probe{second}, 0},
		"two probes":              {[]int{100, 110, 1100, 2100}, 250, []Probe{second, ten}, 0},
		"requests between probes": {[]int{100, 300, 1100, 1300, 2100, 2300}, 250, []Probe{second}, 2}, // one passes for a probe that is early
		"no credit is saved up":   {[]int{60000, 60001, 60002}, 250, []Probe{ten}, 2},
		"no probes":               {[]int{100, 1100}, 250, nil, 2},
	} {
		if got := countFromNode(c.arrivals, c.callEvery, c.probes...); got != c.want {
			t.Errorf("%s: got %d requests, want %d", name, got, c.want)
		}
	}
}

func TestAConnectionTakenForAProbeCountsOnceItIsKeptAlive(t *testing.T) {
	start, client := time.Unix(1e9, 0), netip.AddrPortFrom(nodeAddress, 40000)
	counter, syns := counterAt(start), []syn{{client, probedPort}}
	for i, want := range []int64{0, 0, 1, 1} { // each half second brings data
		got := counter.countConnections(syns, []Probe{{8080, time.Second}}, start.Add(time.Duration(i)*time.Second/2)) +
			counter.countData([]socket{{local: probedPort, listens: true}, {local: probedPort, remote: client, segments: uint32(i + 1)}})
		if syns = nil; got != want {
			t.Errorf("call %d: got %d requests, want %d", i, got, want)
		}
	}
}

func FuzzKernelMessages(f *testing.F) {
	f.Add(append([]byte{0x45}, make([]byte, 200)...))
	f.Fuzz(func(t *testing.T, data []byte) {
		if s, ok := parseSyn(data); ok && (!s.from.IsValid() || !s.to.IsValid()) {
			t.Errorf("it read %v", s)
		}
		if s, err := parseSocket(data); err == nil && !s.local.IsValid() {
			t.Errorf("it read %v", s)
		}
	})
}

// BenchmarkRequests is one look at a pod with 100 kept-alive connections.
func BenchmarkRequests(b *testing.B) {
	for name, requests := range map[string]int{"quiet": 0, "busy": 1} {
		b.Run(name, func(b *testing.B) {
			l := newLAN(b)
			var conn net.Conn
			for range 100 {
				conn = l.other.connect("192.0.2.2:8080")
			}
			l.open()
			for b.Loop() {
				if requests > 0 {
					ask(b, conn)
				}
				l.expect(int64(requests), "a turn")
			}
		})
	}
}

package kernel

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// findings has a word for each thing that a look found.
func findings(t Traffic) string {
	var words []string
	add := func(is bool, word string) {
		if is {
			words = append(words, word)
		}
	}
	add(t.Arrived, "arrived")
	add(t.Work, "work")
	add(t.Chatter, "chatter")
	add(t.Refused > 0, fmt.Sprint("refused=", t.Refused))
	add(t.Cut > 0, fmt.Sprint("cut=", t.Cut))
	return strings.Join(words, " ")
}

var (
	nodeAddress = netip.MustParseAddr("192.0.2.1")
	serverEnd   = netip.MustParseAddrPort("192.0.2.2:8080")
	clientEnd   = netip.MustParseAddrPort("192.0.2.3:40000")
)

func at(ms int) time.Time { return time.Unix(1e9, 0).Add(time.Duration(ms) * time.Millisecond) }

// oneSocket is a kernel that has a pod's one connection.
type oneSocket struct{ socket }

func (k *oneSocket) find(_, _ netip.AddrPort) (socket, error) { return k.socket, nil }

func (*oneSocket) owing(byte) map[uint32]bool { return nil }

// watchedPod listens on serverEnd. It has a connection from clientEnd if old has had any data.
func watchedPod(old socket) (*clients, *oneSocket) {
	old.local, old.remote, old.state = serverEnd, clientEnd, unix.BPF_TCP_ESTABLISHED
	kernel := &oneSocket{old}
	pod := newClients(map[netip.Addr]bool{serverEnd.Addr(): true}, map[netip.Addr]bool{nodeAddress: true}, kernel, at(0))
	var connections []socket
	if old.segmentsIn > 0 {
		connections = []socket{old}
	}
	pod.adopt([]socket{{local: serverEnd}}, connections, servedPorts{})
	return pod, kernel
}

// TestConversations reads each line as "MILLISECONDS PACKETS: what that look finds". A packet
// is syn, >SIZE from the client, <SIZE from the pod, or the pod's fin or rst.
func TestConversations(t *testing.T) {
	const ago = time.Second
	idle := socket{segmentsIn: 5, bytesIn: 1000, segmentsOut: 5, heardAgo: 2 * ago, spokeAgo: ago}
	waiting := socket{segmentsIn: 5, bytesIn: 1000, segmentsOut: 4, heardAgo: ago, spokeAgo: 2 * ago}
	replica := socket{segmentsIn: 50, bytesIn: 2000, segmentsOut: 4, heardAgo: ago, spokeAgo: 5 * ago}
	for name, c := range map[string]struct {
		old   socket
		lines []string
	}{
		"an idle connection holds nothing": {idle, []string{"250:", "500 fin:"}},
		"a slow answer":                    {waiting, []string{"250: work", "6000: work", "6250 <200: chatter", "6500:"}},
		"one that never comes":             {waiting, []string{"58000: work", "60000:"}},
		"a stream":                         {idle, []string{"250 <10: chatter", "500:", "1250 <10: chatter"}},
		"a new connection's slow answer":   {socket{}, []string{"250 syn >200: arrived work", "20000: work", "20250 <200: work", "20500:"}},
		"a request that is cut":            {waiting, []string{"250 fin: cut=1", "500:"}},
		"it is lost only once":             {idle, []string{"250 >200 fin >200: arrived chatter cut=1"}},
		"a request on a closed connection": {idle, []string{"250 fin:", "1000 >200 rst: arrived chatter refused=1"}},
		"a client that comes back":         {idle, []string{"250 fin:", "500 syn rst: arrived work refused=1"}},
		"a health check that only knocks":  {socket{}, []string{"250 syn: arrived work", "500 fin:"}},
		"a GOAWAY's acknowledgement":       {idle, []string{"250 <34: chatter", "500 >17:", "3000 fin:"}},
		"heartbeats lose nothing":          {replica, []string{"250 >37: arrived chatter", "1250 >37: arrived chatter", "1500 fin:", "2500 syn rst: arrived work"}},
		"nor do those with no answer ever": {socket{segmentsIn: 9, bytesIn: 45}, []string{"250 fin:"}},
	} {
		pod, _ := watchedPod(c.old)
		sequence := uint32(1)
		for _, line := range c.lines {
			input, want, _ := strings.Cut(line, ":")
			var ms int
			_, _ = fmt.Sscan(input, &ms)
			var packets []packet
			for _, word := range strings.Fields(input)[1:] {
				p := packet{pod: serverEnd, peer: clientEnd, sequence: sequence, outgoing: word != "syn" && word[0] != '>'}
				p.flags = map[string]byte{"syn": flagSYN, "fin": flagFIN, "rst": flagRST}[word]
				_, _ = fmt.Sscan(word[1:], &p.size)
				packets, sequence = append(packets, p), sequence+uint32(p.size)
			}
			if got := findings(pod.look(packets, false, Monitoring{}, at(ms))); got != strings.TrimSpace(want) {
				t.Errorf("%s: at %q, got %q", name, line, got)
			}
		}
	}
}

func TestTheKernelTellsWhatTheTapCannot(t *testing.T) {
	pod, kernel := watchedPod(socket{segmentsIn: 1, bytesIn: 200})
	look := func(ms int, dropped bool, want, after string, packets ...packet) {
		t.Helper()
		if got := findings(pod.look(packets, dropped, Monitoring{}, at(ms))); got != want {
			t.Errorf("after %s: got %q, want %q", after, got, want)
		}
	}
	look(1000, false, "work", "a request")
	kernel.segmentsOut = 1
	look(2000, false, "", "its answer over loopback")

	kernel.unsent = bulk
	look(3000, false, "chatter", "a large answer", packet{pod: serverEnd, peer: clientEnd, outgoing: true, size: bulk})
	look(9000, false, "chatter", "its client stalled")
	kernel.unsent = 0
	look(9250, false, "", "it has read all")

	kernel.segmentsIn, kernel.bytesIn, kernel.spokeAgo = 2, 400, 5*time.Second
	look(10000, true, "", "the tap dropped a request")
	look(11000, false, "chatter", "the flood has passed")
}

// requestsAmong counts the connections from an address to the probed port that are
// no probes. They arrive at those milliseconds, and looks are so far apart.
func requestsAmong(from netip.Addr, arrivals []int, lookEvery int, probes ...Probe) (requests int) {
	budget := probeBudget{node: map[netip.Addr]bool{nodeAddress: true}}
	for now := lookEvery; len(arrivals) > 0; now += lookEvery {
		for ; len(arrivals) > 0 && arrivals[0] <= now; arrivals = arrivals[1:] {
			if !budget.take(from, 8080, probes, at(now-lookEvery), at(now)) {
				requests++
			}
		}
	}
	return requests
}

func TestEachProbeExcusesOneConnectionAPeriod(t *testing.T) {
	second, ten := Probe{8080, time.Second}, Probe{8080, 10 * time.Second}
	for name, c := range map[string]struct {
		arrivals  []int
		lookEvery int
		probes    []Probe
		want      int
	}{
		"on time":                 {[]int{100, 1100, 2100, 3100}, 250, []Probe{second}, 0},
		"one is late":             {[]int{100, 1600, 2100, 3100}, 250, []Probe{second}, 0},
		"crishim is late":         {[]int{100, 1100, 2100, 3100}, 3500, []Probe{second}, 0},
		"two probes":              {[]int{100, 110, 1100, 2100}, 250, []Probe{second, ten}, 0},
		"requests between probes": {[]int{100, 300, 1100, 1300, 2100, 2300}, 250, []Probe{second}, 2}, // one passes for a probe that is early
		"no credit is saved up":   {[]int{60000, 60001, 60002}, 250, []Probe{ten}, 2},
		"no probes":               {[]int{100, 1100}, 250, nil, 2},
	} {
		for _, from := range []netip.Addr{nodeAddress, netip.MustParseAddr("169.254.7.127"), ambientProbeSource} {
			if got := requestsAmong(from, c.arrivals, c.lookEvery, c.probes...); got != c.want {
				t.Errorf("%s, from %v: got %d requests, want %d", name, from, got, c.want)
			}
		}
	}
}

func TestASlowRequestIsNotTakenForAProbe(t *testing.T) {
	pod, _ := watchedPod(socket{})
	peer, probed := netip.AddrPortFrom(nodeAddress, 40000), Monitoring{Probes: []Probe{{8080, time.Second}}}
	first := pod.look([]packet{{pod: serverEnd, peer: peer, flags: flagSYN}, {pod: serverEnd, peer: peer, size: 200}}, false, probed, at(0))
	if later := pod.look(nil, false, probed, at(1000)); first.Work || !later.Work {
		t.Errorf("got %q, and then %q", findings(first), findings(later))
	}
}

func TestAConnectionTakenForAProbeCountsOnceItIsKeptAlive(t *testing.T) {
	pod, _ := watchedPod(socket{})
	end := packet{pod: serverEnd, peer: netip.AddrPortFrom(nodeAddress, 40000)}
	for i, want := range []string{"", "", "arrived work", "arrived work"} { // each half second brings data
		data := end
		data.sequence, data.size = uint32(1+200*i), 200
		packets := []packet{data}
		if i == 0 {
			packets = []packet{{pod: end.pod, peer: end.peer, flags: flagSYN}, data}
		}
		if got := findings(pod.look(packets, false, Monitoring{Probes: []Probe{{8080, time.Second}}}, at(500*i))); got != want {
			t.Errorf("look %d: got %q, want %q", i, got, want)
		}
	}
}

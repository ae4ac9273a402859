//go:build linux

package node

import (
	"context"
	"fmt"
	"net"
	"os"
	"strconv"
	"time"
)

// DialFromNode connects from the node's own address, as the kubelet's probes do.
func (n *Node) DialFromNode(ctx context.Context, network, address string) (net.Conn, error) {
	return dialIn(ctx, &n.box, network, address)
}

func dialIn(ctx context.Context, b *box, network, address string) (net.Conn, error) {
	return inNetwork(b, func() (net.Conn, error) { return new(net.Dialer).DialContext(ctx, network, address) })
}

// NeighbourIP is the IPv4 address of a Neighbour.
const NeighbourIP = "198.51.100.250"

// Neighbour is another machine on the pods' network.
type Neighbour struct{ box box }

// Dial connects from the neighbour.
func (m *Neighbour) Dial(ctx context.Context, network, address string) (net.Conn, error) {
	return dialIn(ctx, &m.box, network, address)
}

// Listen serves a port of the neighbour.
func (m *Neighbour) Listen(port int) (net.Listener, error) {
	return inNetwork(&m.box, func() (net.Listener, error) { return net.Listen("tcp4", ":"+strconv.Itoa(port)) })
}

const dualStackCNI = `{"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "bridge", "bridge": "cni0", "isGateway": true,
  "ipam": {"type": "host-local", "ranges": [[{"subnet": "198.51.100.0/24", "rangeEnd": "198.51.100.249"}], [{"subnet": "2001:db8::/64"}]]}}]}`

const neighbourScript = `
ip link add cni0 address 02:00:00:00:00:01 type bridge
ip link set cni0 up
ip netns add neighbour
ip link add neighbour up master cni0 type veth peer name eth0 netns neighbour
ip -n neighbour addr add ` + NeighbourIP + `/24 dev eth0
ip -n neighbour addr add 2001:db8::ffff/64 dev eth0 nodad
ip -n neighbour link set eth0 up`

// AddNeighbour puts another machine on the pods' network, and gives pods an
// IPv6 address too. Call it before the node has any pod.
func (n *Node) AddNeighbour() (*Neighbour, error) {
	if err := os.WriteFile(n.File("cni/pods.conflist"), []byte(dualStackCNI), 0o600); err != nil {
		return nil, err
	}
	if _, err := n.Run("sh", "-ec", neighbourScript); err != nil {
		return nil, err
	}
	// A process in the namespace is the way into it.
	resident, err := n.Serve("neighbour", "ip", "netns", "exec", "neighbour", "sleep", "inf")
	if err != nil {
		return nil, err
	}
	return &Neighbour{box{init: resident.PID()}}, Await(10*time.Second, "the neighbour", func() error {
		if name, _ := os.ReadFile(fmt.Sprintf("/proc/%d/comm", resident.PID())); string(name) != "sleep\n" {
			return fmt.Errorf("it is still %q", name)
		}
		return nil
	})
}

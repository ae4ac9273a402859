package rollout

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	discoveryv1 "k8s.io/api/discovery/v1"

	"github.com/crishim/crishim/test/node"
)

// follow tells update the Service's ready addresses: at once to begin with, and
// from then on Lag after each change. It calls fail if update fails.
func (d *deployment) follow(ctx context.Context, update func(addresses []string) error, fail func(error)) error {
	watcher, err := d.cluster.Discovery.Get().Namespace(namespace).Resource("endpointslices").
		Param("labelSelector", discoveryv1.LabelServiceName+"="+d.Name).
		Param("watch", "true").Param("resourceVersion", "0").Watch(ctx)
	if err != nil {
		return err
	}
	type change struct {
		ready []string
		seen  time.Time
	}
	changes := make(chan change, 1000)
	go func() {
		defer close(changes)
		for event := range watcher.ResultChan() {
			if slice, ok := event.Object.(*discoveryv1.EndpointSlice); ok { // so few pods have one slice
				changes <- change{readyAddresses(slice), time.Now()}
			}
		}
	}()
	for first := range changes {
		if len(first.ready) < replicas {
			continue
		}
		if err := update(first.ready); err != nil {
			return err
		}
		go func() {
			for c := range changes {
				if time.Sleep(time.Until(c.seen.Add(d.Route.Lag))); ctx.Err() == nil {
					if err := update(c.ready); err != nil {
						fail(err)
					}
				}
			}
		}()
		return nil
	}
	return errors.New("the watch on the endpoints ended")
}

func readyAddresses(slice *discoveryv1.EndpointSlice) (addresses []string) {
	for _, endpoint := range slice.Endpoints {
		if ready := endpoint.Conditions.Ready; ready != nil && *ready {
			addresses = append(addresses, endpoint.Addresses[0])
		}
	}
	return addresses
}

// roundRobin is the Client balancer.
type roundRobin struct {
	mu         sync.Mutex
	addresses  []string
	port, turn int
}

func (r *roundRobin) update(addresses []string) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(addresses) > 0 {
		r.addresses = addresses
	}
	return nil
}

func (r *roundRobin) next() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.turn++
	return fmt.Sprintf("%s:%d", r.addresses[r.turn%len(r.addresses)], r.port)
}

const haproxyConfig = `global
  nbthread 1
  maxconn 1000
  stats socket %[1]s.admin level admin
defaults
  mode http
  retries 0
  timeout connect 2s
  timeout client 30s
  timeout server 10s
listen pods
  bind %[1]s.front %[2]s
  balance roundrobin
`

// haproxy is an HAProxy on the node, whose servers are changed while it runs.
type haproxy struct {
	*node.Service
	node    *node.Node
	app     App
	sockets string   // the start of their paths, inside the node
	added   []string // every address that it has had
	serving []string
}

func startHAProxy(n *node.Node, name string, app App) (*haproxy, error) {
	name = "haproxy-" + name
	h := &haproxy{node: n, app: app, sockets: "/run/" + name}
	err := os.WriteFile(n.File(name+".cfg"), fmt.Appendf(nil, haproxyConfig, h.sockets, h.protocol()), 0o600)
	if err == nil {
		h.Service, err = n.Serve(name, "haproxy", "-db", "-f", n.File(name+".cfg"))
	}
	if err != nil {
		return nil, err
	}
	return h, node.Await(30*time.Second, name, func() error { return h.tell("enable frontend pods") })
}

func (h *haproxy) protocol() string {
	if h.app.GRPC {
		return "proto h2"
	}
	return ""
}

func (h *haproxy) dial(ctx context.Context, _, _ string) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, "unix", h.node.Inside(h.sockets+".front"))
}

// update puts the servers that have left into maintenance, where they finish
// their requests and get no more.
func (h *haproxy) update(addresses []string) error {
	var commands []string
	for _, address := range addresses {
		if !slices.Contains(h.added, address) {
			h.added = append(h.added, address)
			commands = append(commands, fmt.Sprintf("add server pods/%s %[1]s:%d %s", address, h.app.Port, h.protocol()))
		}
		commands = append(commands, "enable server pods/"+address)
	}
	for _, address := range h.serving {
		if !slices.Contains(addresses, address) {
			commands = append(commands, "disable server pods/"+address)
		}
	}
	if h.serving = addresses; len(commands) == 0 {
		return nil
	}
	return h.tell(strings.Join(commands, "; "))
}

func (h *haproxy) tell(commands string) error {
	conn, err := net.Dial("unix", h.node.Inside(h.sockets+".admin"))
	if err != nil {
		return err
	}
	defer conn.Close()
	fmt.Fprintln(conn, commands)
	reply, err := io.ReadAll(conn)
	harmless := strings.NewReplacer("New server registered.", "", "All sockets are already enabled.", "")
	if complaint := strings.TrimSpace(harmless.Replace(string(reply))); complaint != "" {
		return fmt.Errorf("HAProxy answered %q with %q", commands, complaint)
	}
	return err
}

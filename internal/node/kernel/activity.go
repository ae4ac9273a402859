package kernel

import (
	"cmp"
	"slices"

	"github.com/crishim/crishim/internal/api"
)

// Activity is what a container is doing.
type Activity struct {
	// Processes has the most telling of them first, up to MaxProcesses. Count is of all.
	Processes []api.Process
	Count     int
	// Unseen says what is missing, if anything is.
	Unseen string
}

// What an Activity holds.
const (
	MaxProcesses   = 12
	MaxConnections = 6 // of one process
)

// interest ranks a process by how likely it is to be what its container waits for.
func interest(p api.Process) int {
	const busy = 20 // percent of a core
	switch {
	case p.State == api.Uninterruptible, p.State == api.Stopped:
		return 5
	case p.CPUPercent >= busy:
		return 4
	case slices.ContainsFunc(p.Connections, func(c api.Connection) bool { return c.Peer != "" }):
		return 3
	case len(p.Connections) > 0:
		return 2
	case p.State != api.Zombie:
		return 1
	}
	return 0
}

func mostTelling(processes []api.Process) []api.Process {
	slices.SortStableFunc(processes, func(a, b api.Process) int {
		return cmp.Or(cmp.Compare(interest(b), interest(a)), cmp.Compare(b.CPUPercent, a.CPUPercent))
	})
	return slices.Clone(processes[:min(len(processes), MaxProcesses)])
}

// summarize merges the connections that are alike. It puts first those that the process made
// itself, and among them those that are not idle.
func summarize(connections []api.Connection) (kept []api.Connection, more int) {
	places := map[api.Connection]int{}
	for _, c := range connections {
		kind := api.Connection{Protocol: c.Protocol, State: c.State, Peer: c.Peer, Port: c.Port}
		if _, known := places[kind]; !known {
			places[kind], kept = len(kept), append(kept, kind)
		}
		sum := &kept[places[kind]]
		sum.Count, sum.Unread, sum.Unsent = sum.Count+1, sum.Unread+c.Unread, sum.Unsent+c.Unsent
	}
	rank := func(c api.Connection) int {
		switch {
		case c.Peer != "" && (c.State == api.Connecting || c.Unread+c.Unsent > 0):
			return 0
		case c.Peer != "":
			return 1
		case c.State != api.Listening:
			return 2
		}
		return 3
	}
	slices.SortFunc(kept, func(a, b api.Connection) int {
		return cmp.Or(cmp.Compare(rank(a), rank(b)), cmp.Compare(b.Count, a.Count), cmp.Compare(a.Peer, b.Peer), cmp.Compare(a.Port, b.Port))
	})
	room := min(len(kept), MaxConnections)
	for _, c := range kept[room:] {
		more += c.Count
	}
	return slices.Clone(kept[:room]), more
}

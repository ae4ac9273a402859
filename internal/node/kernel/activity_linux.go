package kernel

import (
	"cmp"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/crishim/crishim/internal/api"
)

// budget bounds one step of a look: the processes, their files, or the tables of sockets. A small container
// is read whole however long that takes, since a node on which probes fail is often short of CPU.
type budget struct {
	items  int
	giveUp time.Time
}

func newBudget() *budget { return &budget{giveUp: time.Now().Add(500 * time.Millisecond)} }

// spent counts one more item, and reports whether to give up.
func (b *budget) spent() bool {
	const alwaysRead = 512
	runtime.Gosched() // crishim has one thread for Go code, and a stop may be waiting for it
	b.items++
	return b.items > alwaysRead && time.Now().After(b.giveUp)
}

// sampled is one process, with its CPU time at one moment.
type sampled struct {
	api.Process
	pid     int
	cpuTime time.Duration
	at      time.Time
}

// Activity says what the container is doing. It measures CPU use over a window, and takes
// no longer than that unless the container is large.
func (c *Container) Activity(window time.Duration) (Activity, error) {
	began := time.Now()
	pids, err := c.members()
	if err != nil {
		return Activity{}, err
	}
	var all []sampled
	var unseen error
	limit := newBudget()
	for _, pid := range pids {
		if limit.spent() {
			unseen = errOutOfTime
			break
		}
		if stat, err := statOf(pid); err == nil {
			cpuTime, _ := cpuTimeOf(pid)
			all = append(all, sampled{describe(stat), pid, cpuTime, time.Now()})
		}
	}
	unseen = cmp.Or(c.addConnections(all), unseen)
	time.Sleep(window - time.Since(began))

	var processes []api.Process
	for _, p := range all {
		if cpuTime, err := cpuTimeOf(p.pid); err == nil {
			p.CPUPercent = int(100 * max(cpuTime-p.cpuTime, 0) / time.Since(p.at))
		}
		processes = append(processes, p.Process)
	}
	activity := Activity{Processes: mostTelling(processes), Count: len(pids)}
	if unseen != nil {
		activity.Unseen = unseen.Error()
	}
	return activity, nil
}

var processStates = map[string]api.ProcessState{
	"R": api.Running, "D": api.Uninterruptible, "T": api.Stopped, "t": api.Stopped, "Z": api.Zombie,
}

func describe(stat procfs.ProcStat) api.Process {
	return api.Process{
		Name: strings.ToValidUTF8(stat.Comm, "?"), State: cmp.Or(processStates[stat.State], api.Sleeping), CPUSeconds: stat.CPUTime(),
	}
}

// addConnections gives each process the sockets that it has open. With an error, some are missing.
func (c *Container) addConnections(processes []sampled) (unseen error) {
	mount, err := socketMount()
	if err != nil {
		return err
	}
	holders := map[uint64][]int{} // indexes of processes, by the inode of a socket
	limit := newBudget()
	for i, p := range processes {
		sockets, err := openFilesOf(p.pid, mount, limit)
		unseen = cmp.Or(unseen, err)
		for _, s := range sockets {
			if !slices.Contains(holders[s.inode], i) {
				holders[s.inode] = append(holders[s.inode], i)
			}
		}
	}
	if len(holders) == 0 {
		return unseen
	}
	held, listening := make([][]api.Connection, len(processes)), map[uint16]bool{}
	err = c.first.eachSocket([]string{"tcp", "tcp6", "udp", "udp6"}, newBudget(), func(row tableRow) bool {
		if row.state == unix.BPF_TCP_LISTEN {
			listening[row.local.Port()] = true
		}
		for _, i := range holders[row.inode] {
			held[i] = append(held[i], connectionOf(row, listening))
		}
		delete(holders, row.inode)
		return len(holders) > 0
	})
	for i := range processes {
		processes[i].Connections, processes[i].MoreConnections = summarize(held[i])
	}
	return cmp.Or(unseen, err)
}

// connectionStates are also those of a UDP socket, which is "closed" if it has no peer.
var connectionStates = map[int64]api.ConnectionState{
	unix.BPF_TCP_SYN_SENT: api.Connecting, unix.BPF_TCP_ESTABLISHED: api.Connected, unix.BPF_TCP_CLOSE_WAIT: api.PeerClosed,
	unix.BPF_TCP_LISTEN: api.Listening, unix.BPF_TCP_CLOSE: api.Listening,
}

func connectionOf(row tableRow, listening map[uint16]bool) api.Connection {
	c := api.Connection{Protocol: row.protocol, State: cmp.Or(connectionStates[row.state], api.Closing)}
	if c.State == api.Connected { // in other states, these count a SYN, a FIN or a backlog
		c.Unread, c.Unsent = row.unread, row.unsent
	}
	if c.State == api.Listening || (row.protocol == "tcp" && listening[row.local.Port()]) {
		c.Port = int(row.local.Port())
	} else {
		c.Peer = row.remote.String()
	}
	return c
}

// OutputHolders returns the processes, of an age within two bounds, that keep the output of an exec open.
// Their standard output or error is a pipe that is not the container's own, and that nothing in it reads.
func (c *Container) OutputHolders(youngest, oldest time.Duration) (holders []api.Process, err error) {
	mount, err := pipeMount()
	if err != nil {
		return nil, err
	}
	pids, err := c.members()
	if err != nil {
		return nil, err
	}
	outputs, internal := map[int][]uint64{}, map[uint64]bool{}
	limit := newBudget()
	for _, pid := range pids {
		pipes, err := openFilesOf(pid, mount, limit)
		if err != nil {
			return nil, err
		}
		for _, pipe := range pipes {
			if pipe.readOnly || pid == c.first.pid {
				internal[pipe.inode] = true
			} else if pipe.fd == unix.Stdout || pipe.fd == unix.Stderr {
				outputs[pid] = append(outputs[pid], pipe.inode)
			}
		}
	}
	for _, pid := range pids {
		if !slices.ContainsFunc(outputs[pid], func(inode uint64) bool { return !internal[inode] }) {
			continue
		}
		if stat, err := statOf(pid); err == nil && youngest <= ageOf(stat) && ageOf(stat) <= oldest {
			holders = append(holders, describe(stat))
		}
	}
	return mostTelling(holders), nil
}

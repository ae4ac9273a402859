package kernel

import (
	"bufio"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"net/netip"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// tableRow is one socket in /proc/PID/net/tcp, udp, tcp6 or udp6. Those need no capability.
type tableRow struct {
	protocol       string
	local, remote  netip.AddrPort
	state          int64
	unsent, unread int64
	inode          uint64
}

// eachSocket visits the sockets of the process's network, until visit returns false. Of each table, those
// that listen come first. With the host's network they can be very many, so it keeps none.
func (p *process) eachSocket(tables []string, limit *budget, visit func(tableRow) bool) error {
	for _, table := range tables {
		goOn, err := p.eachSocketIn(table, limit, visit)
		if err != nil || !goOn {
			return err
		}
	}
	return nil
}

func (p *process) eachSocketIn(table string, limit *budget, visit func(tableRow) bool) (goOn bool, err error) {
	file, err := os.Open(p.path("net/" + table))
	if err == nil {
		defer file.Close()
	}
	switch {
	case p.exited():
		return false, errExited
	case errors.Is(err, os.ErrNotExist): // a kernel without IPv6
		return true, nil
	case err != nil:
		return false, err
	}
	lines := bufio.NewScanner(file)
	for lines.Scan(); lines.Scan(); { // past the heading
		if limit.spent() {
			return false, errOutOfTime
		}
		fields := strings.Fields(lines.Text())
		if len(fields) < 10 {
			continue
		}
		unsent, unread, _ := strings.Cut(fields[4], ":")
		row := tableRow{
			protocol: strings.TrimSuffix(table, "6"), local: tableAddress(fields[1]), remote: tableAddress(fields[2]),
			state: hexNumber(fields[3]), unsent: hexNumber(unsent), unread: hexNumber(unread),
		}
		if row.inode, _ = strconv.ParseUint(fields[9], 10, 64); !visit(row) {
			return false, nil
		}
	}
	return true, lines.Err()
}

func hexNumber(text string) int64 {
	number, _ := strconv.ParseInt(text, 16, 64)
	return number
}

// tableAddress reads ADDRESS:PORT in hex. The address is in words of 32 bits, each in the machine's byte order.
func tableAddress(text string) netip.AddrPort {
	words, port, _ := strings.Cut(text, ":")
	raw, _ := hex.DecodeString(words)
	for i := 0; i+4 <= len(raw); i += 4 {
		binary.NativeEndian.PutUint32(raw[i:], binary.BigEndian.Uint32(raw[i:]))
	}
	address, _ := netip.AddrFromSlice(raw)
	return netip.AddrPortFrom(address.Unmap(), uint16(hexNumber(port)))
}

// Refuses reports whether a TCP port of the pod's address refuses connections, and shows no trace of one
// that it took in the last minute. A port that listens only on loopback does.
func (c *Container) Refuses(port int) (bool, error) {
	refuses := true
	err := c.first.eachSocket([]string{"tcp", "tcp6"}, newBudget(), func(row tableRow) bool {
		refuses = int(row.local.Port()) != port || row.local.Addr().IsLoopback() || row.state == unix.BPF_TCP_SYN_SENT
		return refuses
	})
	return refuses && err == nil, err
}

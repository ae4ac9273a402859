//go:build e2e && linux

package e2e

import (
	"bufio"
	"encoding/binary"
	"io"
	"math"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/godbus/dbus/v5"
)

// logind stands in for the system bus and systemd-logind, as far as the kubelet
// needs them to hear of a shutdown. The test node has neither.
type logind struct {
	mu sync.Mutex
	// listener is the connection that has asked for signals.
	listener net.Conn
}

func serveLogind(t *testing.T, socket string) *logind {
	t.Helper()
	server, err := net.Listen("unix", socket)
	must(t, err)
	t.Cleanup(func() { _ = server.Close() })
	l := &logind{}
	go func() {
		for conn, err := server.Accept(); err == nil; conn, err = server.Accept() {
			go l.serve(conn)
		}
	}()
	return l
}

func (l *logind) serve(conn net.Conn) {
	defer conn.Close()
	in := bufio.NewReader(conn)
	for line := ""; line != "BEGIN"; {
		text, err := in.ReadString('\n')
		if err != nil {
			return
		}
		switch line = strings.Trim(text, "\x00\r\n"); {
		case line == "AUTH":
			_, _ = io.WriteString(conn, "REJECTED EXTERNAL\r\n")
		case strings.HasPrefix(line, "AUTH "):
			_, _ = io.WriteString(conn, "OK "+strings.Repeat("0", 32)+"\r\n")
		case line == "NEGOTIATE_UNIX_FD":
			_, _ = io.WriteString(conn, "AGREE_UNIX_FD\r\n")
		}
	}
	for call, err := dbus.DecodeMessage(in); err == nil; call, err = dbus.DecodeMessage(in) {
		l.mu.Lock()
		var body []any
		switch call.Headers[dbus.FieldMember].Value() {
		case "Hello":
			body = []any{":1.1"}
		case "Get": // InhibitDelayMaxUSec. With less than it needs, the kubelet would write to /etc.
			body = []any{dbus.MakeVariant(uint64(time.Hour.Microseconds()))}
		case "Inhibit": // a descriptor that is not open
			body = []any{uint32(math.MaxInt32)}
		case "AddMatch":
			l.listener = conn
		}
		_ = sendOnBus(conn, dbus.TypeMethodReply, map[dbus.HeaderField]dbus.Variant{dbus.FieldReplySerial: dbus.MakeVariant(call.Serial())}, body...)
		l.mu.Unlock()
	}
}

// announce tells the kubelet that a shutdown begins, or is called off.
func (l *logind) announce(shutdown bool) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.listener == nil {
		return io.ErrClosedPipe
	}
	return sendOnBus(l.listener, dbus.TypeSignal, map[dbus.HeaderField]dbus.Variant{
		dbus.FieldPath:      dbus.MakeVariant(dbus.ObjectPath("/org/freedesktop/login1")),
		dbus.FieldInterface: dbus.MakeVariant("org.freedesktop.login1.Manager"),
		dbus.FieldMember:    dbus.MakeVariant("PrepareForShutdown"),
	}, shutdown)
}

func sendOnBus(conn net.Conn, kind dbus.Type, headers map[dbus.HeaderField]dbus.Variant, body ...any) error {
	if len(body) > 0 {
		headers[dbus.FieldSignature] = dbus.MakeVariant(dbus.SignatureOf(body...))
	}
	return (&dbus.Message{Type: kind, Headers: headers, Body: body}).EncodeTo(conn, binary.LittleEndian)
}

package proxy

import (
	"net"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/net/nettest"
)

func TestQuietConnIsAConn(t *testing.T) {
	nettest.TestConn(t, func() (_, _ net.Conn, stop func(), err error) {
		dir, err := os.MkdirTemp("", "conn") // t.TempDir may be too long for a socket
		if err != nil {
			return nil, nil, nil, err
		}
		defer os.RemoveAll(dir)
		address := &net.UnixAddr{Net: "unix", Name: filepath.Join(dir, "s")}
		listener, err := net.ListenUnix("unix", address)
		if err != nil {
			return nil, nil, nil, err
		}
		defer listener.Close()
		client, err := net.DialUnix("unix", nil, address)
		if err != nil {
			return nil, nil, nil, err
		}
		server, err := listener.AcceptUnix()
		return newQuietConn(client), newQuietConn(server), func() { _, _ = client.Close(), server.Close() }, err
	})
}

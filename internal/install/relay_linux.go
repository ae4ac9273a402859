package install

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// systemdSocket is where root's systemctl reaches systemd, with or without a D-Bus daemon.
const systemdSocket = "/run/systemd/private"

// RelaySystemd lets systemctl work in a pod that has the node's root mounted, but
// does not share the node's processes. systemctl gives up on a socket whose server has no
// PID in its own namespace, so until stop is called this process stands in for
// that server and passes the bytes on. The node sees no change to its mounts.
func RelaySystemd(root string) (stop func(), err error) {
	socket := filepath.Join(root, systemdSocket)
	// This still leads to systemd once the path is covered.
	systemd, err := os.OpenFile(socket, unix.O_PATH, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return func() {}, nil // the install says what is wrong with such a node
	} else if err != nil {
		return nil, err
	}
	listener, err := listenOver(root, socket)
	if err != nil {
		_ = systemd.Close()
		return nil, fmt.Errorf("relay %s: %w", socket, err)
	}
	target := fmt.Sprintf("/proc/self/fd/%d", systemd.Fd())
	go func() {
		defer systemd.Close()
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go relay(client, target)
		}
	}()
	return func() {
		_ = unix.Unmount(socket, unix.MNT_DETACH)
		_ = listener.Close()
	}, nil
}

// listenOver mounts a new socket over an existing one, in this mount namespace alone.
func listenOver(root, socket string) (net.Listener, error) {
	if err := unix.Mount("", root, "", unix.MS_SLAVE|unix.MS_REC, ""); err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp(filepath.Join(root, "run"), "crishim-installer")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir) // the mount keeps the socket
	own := filepath.Join(dir, "socket")
	listener, err := net.Listen("unix", own)
	if err != nil {
		return nil, err
	}
	if err := unix.Mount(own, socket, "", unix.MS_BIND, ""); err != nil {
		_ = listener.Close()
		return nil, err
	}
	return listener, nil
}

func relay(client net.Conn, target string) {
	defer client.Close()
	server, err := net.Dial("unix", target)
	if err != nil {
		return // systemctl reports the closed connection
	}
	go func() {
		defer server.Close()
		_, _ = io.Copy(server, client)
	}()
	_, _ = io.Copy(client, server)
}

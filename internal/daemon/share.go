package daemon

import (
	"context"
	"errors"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"syscall"

	"go.uber.org/zap"
	"golang.org/x/net/netutil"
)

// maxSharedCalls keeps whoever shares the state folder from using up crishim's descriptors.
const maxSharedCalls = 4

// sharedSocket serves the status to the agent, which must not see the folder of the CRI socket.
func sharedSocket(stateDir string) string { return filepath.Join(stateDir, "status.sock") }

// FetchSharedStatus asks the crishim that uses a state folder.
func FetchSharedStatus(ctx context.Context, stateDir string) (Status, error) {
	return fetchStatus(ctx, sharedSocket(stateDir), stateDir)
}

// shareStatus may fail, as on a full disk, without that being a problem of the proxy.
func (d *Daemon) shareStatus() (stop func()) {
	if d.options.StateDir == "" {
		return func() {}
	}
	listener, err := listenShared(sharedSocket(d.options.StateDir))
	if err != nil {
		d.log.Info("the status is not served in the state folder, so an agent cannot show it", zap.Error(err))
		return func() {}
	}
	return d.serveHTTP("the agent's status", netutil.LimitListener(listener, maxSharedCalls), nil, http.HandlerFunc(d.answerStatus))
}

// listenShared is not proxy.Listen, which waits for a lock on the folder that the agent could hold.
func listenShared(path string) (net.Listener, error) {
	if conn, err := net.Dial("unix", path); err == nil {
		_ = conn.Close()
	} else if errors.Is(err, syscall.ECONNREFUSED) {
		_ = os.Remove(path) // left by the last process
	}
	listener, err := listenForContainers(path)
	if err != nil {
		return nil, err
	}
	listener.SetUnlinkOnClose(false)              // by then the folder's mount may hang, and neither an exit nor a hand-over may wait for it
	if err := os.Chmod(path, 0o660); err != nil { //nolint:gosec // for the agent's group
		_ = listener.Close()
		return nil, err
	}
	return listener, nil
}

// listenForContainers gives the socket a container's SELinux label, since a
// container may connect to no other. A node without such a policy refuses the label.
func listenForContainers(path string) (*net.UnixListener, error) {
	const nextSocketsLabel = "/proc/thread-self/attr/sockcreate"
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if os.WriteFile(nextSocketsLabel, []byte("system_u:system_r:container_t:s0"), 0) == nil {
		defer os.WriteFile(nextSocketsLabel, []byte("\n"), 0) //nolint:errcheck // whoever may set the label may clear it
	}
	return net.ListenUnix("unix", &net.UnixAddr{Name: path, Net: "unix"})
}

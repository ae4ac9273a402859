package proxy

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"
)

// maxSocketPath is what fits in a sockaddr_un.
const maxSocketPath = len(syscall.RawSockaddrUnix{}.Path) - 1

// SocketPath turns an endpoint, a bare path or a unix:// URL, into an absolute path.
func SocketPath(endpoint string) (string, error) {
	path := endpoint
	if scheme, rest, isURL := strings.Cut(endpoint, "://"); isURL {
		if !strings.EqualFold(scheme, "unix") {
			return "", fmt.Errorf("%q is not a unix socket: give a path or a unix:// URL", endpoint)
		}
		if !filepath.IsAbs(rest) {
			return "", fmt.Errorf("%q has no absolute path: did you mean unix:///%s?", endpoint, rest)
		}
		path = rest
	}
	if path = strings.TrimPrefix(path, "unix:"); path == "" {
		return "", errors.New("the endpoint is empty: give a path or a unix:// URL")
	}
	path, err := filepath.Abs(path)
	if err == nil && len(path) > maxSocketPath {
		err = fmt.Errorf("%s is %d bytes long, and a socket's path may have %d", path, len(path), maxSocketPath)
	}
	return path, err
}

// SameSocket reports whether two paths lead to one socket, which need not exist.
func SameSocket(a, b string) bool {
	infoA, errA := os.Stat(a)
	infoB, errB := os.Stat(b)
	if errA == nil && errB == nil {
		return os.SameFile(infoA, infoB)
	}
	const maxLinks = 16
	return resolve(a, maxLinks) == resolve(b, maxLinks)
}

// resolve follows symbolic links, dangling ones too.
func resolve(path string, links int) string {
	dir := filepath.Dir(path)
	if dir == path {
		return path
	}
	dir = resolve(dir, links)
	path = filepath.Join(dir, filepath.Base(path))
	target, err := os.Readlink(path)
	if err != nil || links == 0 {
		return path
	}
	if !filepath.IsAbs(target) {
		target = filepath.Join(dir, target)
	}
	return resolve(target, links-1)
}

// umask is held while the process's umask is narrowed.
var umask sync.Mutex

// Listen serves a new socket at path that only its owner can ever open. It
// replaces a stale socket, and nothing else.
func Listen(path string) (*net.UnixListener, error) {
	dir := filepath.Dir(path)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	// Of two processes that start together, the second must find the first's socket.
	lock, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	defer lock.Close()
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX); err != nil {
		return nil, fmt.Errorf("lock %s: %w", dir, err)
	}
	if err := removeStale(path); err != nil {
		return nil, err
	}

	umask.Lock()
	defer umask.Unlock()
	defer syscall.Umask(syscall.Umask(0o077))
	return net.ListenUnix("unix", &net.UnixAddr{Name: path, Net: "unix"})
}

func removeStale(path string) error {
	info, err := os.Lstat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return err
	case info.Mode().Type() != fs.ModeSocket:
		return fmt.Errorf("%s exists and is not a socket: move it, or listen elsewhere", path)
	}
	conn, err := net.DialTimeout("unix", path, time.Second)
	switch {
	case err == nil:
		_ = conn.Close()
		return fmt.Errorf("another process already serves %s", path)
	case !errors.Is(err, syscall.ECONNREFUSED):
		return fmt.Errorf("another process may be serving %s: %w", path, err)
	}
	return os.Remove(path)
}

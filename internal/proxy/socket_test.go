package proxy

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

func TestSocketPath(t *testing.T) {
	for _, endpoint := range []string{"/run/a.sock", "unix:///run/a.sock", "UNIX:///run//a.sock", "unix:/run/a.sock"} {
		if got, err := SocketPath(endpoint); got != "/run/a.sock" || err != nil {
			t.Errorf("%s: %q, %v", endpoint, got, err)
		}
	}
	for endpoint, want := range map[string]string{
		"": "empty", "tcp://localhost:1": "not a unix socket", "unix://run/a.sock": "unix:///run/a.sock?", "/" + strings.Repeat("a", 200): "201 bytes",
	} {
		if _, err := SocketPath(endpoint); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v, want %q", endpoint, err, want)
		}
	}
}

func TestListenIsPrivateWhateverTheUmask(t *testing.T) {
	defer syscall.Umask(syscall.Umask(0))
	path := filepath.Join(socket(t), "new", "s")
	listener, err := Listen(path)
	must(t, err)
	defer listener.Close()
	for _, file := range []string{path, filepath.Dir(path)} {
		info, err := os.Stat(file)
		if must(t, err); info.Mode().Perm()&0o077 != 0 {
			t.Errorf("%s has mode %v", file, info.Mode())
		}
	}
}

func TestListenReplacesOnlyAStaleSocket(t *testing.T) {
	refused := func(path, want string) {
		t.Helper()
		if _, err := Listen(path); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%v, want %q", err, want)
		}
		_, err := os.Lstat(path)
		must(t, err)
	}
	path := socket(t)
	first, err := Listen(path)
	must(t, err)
	refused(path, "another process already serves")

	first.SetUnlinkOnClose(false)
	must(t, first.Close())
	second, err := Listen(path)
	must(t, err)
	must(t, second.Close())

	must(t, os.WriteFile(path, nil, 0o600))
	refused(path, "is not a socket")
}

func TestSameSocketSeesThroughLinksToWhatDoesNotExistYet(t *testing.T) {
	path := socket(t)
	dir := filepath.Dir(path)
	must(t, os.Symlink(".", dir+"/here"))
	must(t, os.Symlink("cri.sock", dir+"/link"))
	must(t, os.Symlink("loop", dir+"/loop"))
	for other, want := range map[string]bool{"cri.sock": true, "here/cri.sock": true, "here/link": true, "other.sock": false, "loop": false} {
		if SameSocket(path, dir+"/"+other) != want {
			t.Errorf("%s: want %v", other, want)
		}
	}
}

package main

import (
	"context"
	"errors"
	"fmt"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"google.golang.org/grpc"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crishim/crishim/internal/daemon"
	"github.com/crishim/crishim/test/memapi"
	"github.com/crishim/crishim/test/memruntime"
)

const (
	direct  = "direct"
	socat   = "socat"
	haproxy = "HAProxy"
	typed   = "typed"
	crishim = "crishim"
)

const haproxyConfig = `global
  maxconn 100
defaults
  mode http
  timeout connect 5s
  timeout client 1h
  timeout server 1h
listen cri
  bind unix@%s proto h2
  http-reuse always
  server runtime unix@%s proto h2
`

// target is a way to the runtime.
type target struct {
	name string
	pid  int
	conn *grpc.ClientConn
}

// startTargets starts the runtime first, and crishim last.
func startTargets(pods int) (targets []*target, stop func(), err error) {
	var stops []func()
	stop = func() {
		for _, f := range slices.Backward(stops) {
			f()
		}
	}
	dir, err := os.MkdirTemp("", "bench")
	if err != nil {
		return nil, stop, err
	}
	api := memapi.New(apiPods(pods)...)
	server := httptest.NewServer(api)
	stops = append(stops, func() { _ = os.RemoveAll(dir) }, server.Close)

	in := func(name string) string { return filepath.Join(dir, name) }
	self, err := os.Executable()
	err = errors.Join(err, os.WriteFile(in("haproxy.cfg"), fmt.Appendf(nil, haproxyConfig, in(haproxy), in(direct)), 0o600),
		os.WriteFile(in("kubeconfig"), memapi.Kubeconfig(server.URL, ""), 0o600))
	if err != nil {
		return nil, stop, err
	}
	for _, args := range [][]string{
		{direct, self, "runtime", in(direct), strconv.Itoa(pods)},
		{socat, "socat", "-b", "262144", "UNIX-LISTEN:" + in(socat), "UNIX-CONNECT:" + in(direct)},
		{haproxy, "haproxy", "-q", "-f", in("haproxy.cfg")},
		{typed, self, "typed", in(typed), in(direct)},
		{
			crishim, *program, "serve", "--listen", in(crishim), "--runtime-endpoint", in(direct), "--state-dir", in("state"),
			"--kubeconfig", in("kubeconfig"), "--node-name", "node", "--log-level", "warn",
		},
	} {
		process := exec.Command(args[1], args[2:]...)
		process.Stderr = os.Stderr
		if err := process.Start(); err != nil {
			return nil, stop, err
		}
		stops = append(stops, func() { _, _ = process.Process.Kill(), process.Wait() })
		conn, err := connect(in(args[0]))
		if err != nil {
			return nil, stop, fmt.Errorf("%s: %w", args[0], err)
		}
		targets = append(targets, &target{args[0], process.Process.Pid, conn})
	}
	return targets, stop, awaitKnown(in(crishim), pods)
}

func connect(socket string) (*grpc.ClientConn, error) {
	conn, err := memruntime.Dial(socket)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()
	_, err = cri.NewRuntimeServiceClient(conn).Version(ctx, &cri.VersionRequest{}, grpc.WaitForReady(true))
	return conn, err
}

// awaitKnown makes sure that crishim is measured with its rules at work.
func awaitKnown(socket string, pods int) error {
	for range 100 {
		if status, _ := daemon.FetchStatus(context.Background(), socket); status.Watch == "up" && status.Containers == 3*pods {
			return nil
		}
		time.Sleep(100 * time.Millisecond)
	}
	return errors.New("crishim did not learn the pods")
}

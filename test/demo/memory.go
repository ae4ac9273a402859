package main

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"sync"
	"time"

	"google.golang.org/grpc"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crishim/crishim/internal/daemon"
	"github.com/crishim/crishim/internal/stop/runner"
	"github.com/crishim/crishim/test/memruntime"
	"github.com/crishim/crishim/test/node"
)

func inMemory() (without, with result, err error) {
	var withErr error
	var runs sync.WaitGroup
	runs.Go(func() { with, withErr = onMemoryRuntime(true) })
	without, err = onMemoryRuntime(false)
	runs.Wait()
	return without, with, errors.Join(err, withErr)
}

func onMemoryRuntime(proxied bool) (r result, err error) {
	dir, err := os.MkdirTemp("", "demo")
	if err != nil {
		return r, err
	}
	defer os.RemoveAll(dir)
	lives, runtime := map[string]*node.Life{}, memruntime.New()
	for _, show := range shows {
		lives[show.Name] = &node.Life{}
		r.lives = append(r.lives, lives[show.Name])
	}
	runtime.Report = func(pod, container, event string) { lives[pod].Note(container, event) }
	socket := filepath.Join(dir, "runtime.sock")
	stop, err := runtime.Serve(socket)
	if err != nil {
		return r, err
	}
	defer stop()

	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	var crishim sync.WaitGroup
	defer crishim.Wait()
	defer cancel()
	if proxied {
		options := daemon.Options{
			Listen: filepath.Join(dir, "crishim.sock"), Runtime: socket, Image: socket, StateDir: dir,
			ConfigFile: filepath.Join(dir, "config.yaml"), Log: io.Discard, Boot: runner.ThisBoot(),
		}
		if err := os.WriteFile(options.ConfigFile, []byte(config), 0o600); err != nil {
			return r, err
		}
		crishim.Go(func() { _ = daemon.Serve(ctx, options, nil) }) // a failure shows in the first call
		socket = options.Listen
	}
	r.notFound, err = deleteAll(ctx, socket, lives)
	return r, err
}

func deleteAll(ctx context.Context, socket string, lives map[string]*node.Life) (notFound int, err error) {
	conn, err := memruntime.Dial(socket)
	if err != nil {
		return 0, err
	}
	defer conn.Close()
	kubelet := memruntime.NewKubelet(conn)
	if _, err := kubelet.Version(ctx, &cri.VersionRequest{}, grpc.WaitForReady(true)); err != nil {
		return 0, err
	}
	failures, errs := make([]int, len(shows)), make([]error, len(shows))
	var all sync.WaitGroup
	for i, show := range shows {
		spec := memruntime.Pod{Namespace: show.Namespace, Name: show.Name, Grace: show.Grace}
		for _, c := range show.Containers {
			spec.Containers = append(spec.Containers, memruntime.Container{Name: c.Name, Drain: c.Drain})
		}
		pod, err := kubelet.Run(ctx, spec)
		if err != nil {
			return 0, err
		}
		all.Go(func() {
			lives[show.Name].Mark()
			errs[i] = kubelet.Kill(ctx, pod)
			failures[i] = kubelet.Clean(ctx, pod)
		})
	}
	all.Wait()
	for _, n := range failures {
		notFound += n
	}
	return notFound, errors.Join(errs...)
}

package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync"
	"time"

	"google.golang.org/grpc"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crishim/crishim/test/usage"
)

const (
	// burstPods have a list of containers of 15 MB, just under what the kubelet accepts.
	burstPods   = 5000
	burstCalls  = 8
	burstRounds = 10
	burstCapMiB = 256
	// Memory is back when it is within backWithinMiB of what it was before the burst.
	backWithinMiB = 10
	backLimit     = time.Minute
)

// burst measures crishim's memory while many large lists pass at once, and afterwards.
func burst() error {
	dir, err := os.MkdirTemp("", "bench")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	self, err := os.Executable()
	if err != nil {
		return err
	}
	runtimeSocket, socket := filepath.Join(dir, direct), filepath.Join(dir, crishim)
	var conn *grpc.ClientConn
	var pid int
	for _, args := range [][]string{
		{runtimeSocket, self, "runtime", runtimeSocket, strconv.Itoa(burstPods)},
		{socket, *program, "serve", "--listen", socket, "--runtime-endpoint", runtimeSocket, "--state-dir", filepath.Join(dir, "state"), "--log-level", "error"},
	} {
		process := exec.Command(args[1], args[2:]...)
		process.Stderr = os.Stderr
		if err := process.Start(); err != nil {
			return err
		}
		defer func() { _, _ = process.Process.Kill(), process.Wait() }()
		if conn, err = connect(args[0]); err != nil {
			return err
		}
		pid = process.Process.Pid
	}
	time.Sleep(backLimit / 2) // for it to list the runtime itself, and to return that memory
	before := residentMiB(pid)

	size, err := listAtOnce(conn)
	if err != nil {
		return err
	}
	ended := time.Now()
	for residentMiB(pid) > before+backWithinMiB && time.Since(ended) <= backLimit {
		time.Sleep(time.Second)
	}
	peak, after := usage.PeakMiB(pid), residentMiB(pid)
	fmt.Printf("\n%d rounds of %d lists of %.1f MB at once, from %.0f MiB:\n", burstRounds, burstCalls, float64(size)/1e6, before)
	fmt.Printf("Peak MiB: %.0f (target %d: %s)\n", peak, burstCapMiB, verdict(peak <= burstCapMiB))
	fmt.Printf("At %.0f MiB after %v (target %v: %s)\n", after, time.Since(ended).Round(time.Second), backLimit, verdict(after <= before+backWithinMiB))
	return nil
}

// listAtOnce shares one connection, as the kubelet's calls do.
func listAtOnce(conn *grpc.ClientConn) (size int, err error) {
	lists, failures := make([][]byte, burstCalls), make([]error, burstCalls)
	for range burstRounds {
		var all sync.WaitGroup
		for i := range lists {
			all.Go(func() {
				failures[i] = conn.Invoke(context.Background(), cri.RuntimeService_ListContainers_FullMethodName, new([]byte), &lists[i],
					grpc.ForceCodecV2(rawCodec{}), grpc.MaxCallRecvMsgSize(16<<20))
			})
		}
		if all.Wait(); errors.Join(failures...) != nil {
			return 0, errors.Join(failures...)
		}
	}
	return len(lists[0]), nil
}

func residentMiB(pid int) float64 {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	_, rest, _ := bytes.Cut(status, []byte("VmRSS:"))
	var kib float64
	_, _ = fmt.Sscan(string(rest), &kib)
	return kib / 1024
}

// misses counts the targets that verdict has found missed.
var misses int

func verdict(met bool) string {
	if met {
		return "met"
	}
	misses++
	return "MISSED"
}

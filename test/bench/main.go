// Command bench measures what a call costs through crishim, beside other ways
// of forwarding it. The client, the runtime and each proxy are processes of
// their own, and the targets take turns so that noise falls on all alike. Last,
// or alone with the argument "burst", it measures memory under large lists.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"strconv"
	"strings"
	"syscall"
	"time"

	"google.golang.org/grpc"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crishim/crishim/internal/display"
	"github.com/crishim/crishim/internal/wire"
	"github.com/crishim/crishim/test/usage"
)

var (
	sizes   = flag.String("pods", "110,1100", "the numbers of pods, each of three containers")
	rounds  = flag.Int("rounds", 40, "how many turns each target gets")
	program = flag.String("crishim", "bin/crishim", "the program to measure")
)

func main() {
	log.SetFlags(0)
	flag.Parse()
	signal.Ignore(syscall.SIGPIPE) // a reader that leaves must not orphan the targets
	if err := run(flag.Args()); err != nil {
		log.Fatal("bench: ", err)
	}
	if misses > 0 {
		log.Fatalf("bench: targets missed: %d", misses)
	}
}

func run(args []string) error {
	switch {
	case len(args) == 3 && args[0] == "runtime":
		pods, _ := strconv.Atoi(args[2])
		return serveRuntime(args[1], pods)
	case len(args) == 3 && args[0] == "typed":
		return serveTyped(args[1], args[2])
	case len(args) == 1 && args[0] == "burst":
		return burst()
	}
	for size := range strings.SplitSeq(*sizes, ",") {
		pods, err := strconv.Atoi(size)
		if err != nil || pods < 1 {
			return fmt.Errorf("%q is not a number of pods", size)
		}
		if err := compare(pods); err != nil {
			return err
		}
	}
	return burst()
}

// sample is one target's calls of one method.
type sample struct {
	times []time.Duration
	cpu   time.Duration
}

func compare(pods int) error {
	targets, stop, err := startTargets(pods)
	defer stop()
	if err != nil {
		return err
	}
	list, err := cri.NewRuntimeServiceClient(targets[0].conn).ListContainers(context.Background(), &cri.ListContainersRequest{})
	if err != nil {
		return err
	}
	status := wire.Encode(&cri.ContainerStatusRequest{ContainerId: list.GetContainers()[0].GetId()})
	statuses, err := measure(targets, cri.RuntimeService_ContainerStatus_FullMethodName, status, 200)
	if err != nil {
		return err
	}
	lists, err := measure(targets, cri.RuntimeService_ListContainers_FullMethodName, nil, max(5000/pods, 5))
	if err != nil {
		return err
	}
	report(pods, len(wire.Encode(list)), targets, statuses, lists)
	return nil
}

func measure(targets []*target, method string, request []byte, calls int) (map[string]*sample, error) {
	samples := map[string]*sample{}
	for round := -1; round < *rounds; round++ { // the first warms up
		for i := range targets {
			t := targets[(i+round+1)%len(targets)]
			if round <= 0 {
				samples[t.name] = &sample{}
			}
			s, before := samples[t.name], usage.CPU(t.pid)
			for range calls {
				took, err := call(t.conn, method, request)
				if err != nil {
					return nil, fmt.Errorf("%s: %w", t.name, err)
				}
				s.times = append(s.times, took)
			}
			s.cpu += usage.CPU(t.pid) - before
		}
	}
	return samples, nil
}

// call has the kubelet's deadline, but does not decode the reply: that costs
// the same behind every target, and would only add noise.
func call(conn *grpc.ClientConn, method string, request []byte) (time.Duration, error) {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	defer cancel()
	start := time.Now()
	err := conn.Invoke(ctx, method, &request, nil, grpc.ForceCodecV2(rawCodec{}))
	return time.Since(start), err
}

func added(samples map[string]*sample, name string, q float64) float64 {
	return float64(usage.Quantile(samples[name].times, q)-usage.Quantile(samples[direct].times, q)) / float64(time.Microsecond)
}

func report(pods, listBytes int, targets []*target, statuses, lists map[string]*sample) {
	p := display.NewPrinter(os.Stdout)
	p.Line("\n%d pods, a list of %d KiB. Direct, the medians are %v and %v. Microseconds added:", pods, listBytes>>10,
		usage.Quantile(statuses[direct].times, .5).Round(time.Microsecond), usage.Quantile(lists[direct].times, .5).Round(time.Microsecond))
	rows := [][]string{{"", "ContainerStatus", "p99", "CPU", "ListContainers", "p99", "CPU", "peak MiB"}}
	for _, t := range targets[1:] {
		row := []string{t.name}
		for _, samples := range []map[string]*sample{statuses, lists} {
			s := samples[t.name]
			row = append(row, fmt.Sprintf("%.0f", added(samples, t.name, .5)), fmt.Sprintf("%.0f", added(samples, t.name, .99)),
				strconv.FormatInt(s.cpu.Microseconds()/int64(len(s.times)), 10))
		}
		rows = append(rows, append(row, fmt.Sprintf("%.1f", usage.PeakMiB(t.pid))))
	}
	p.Table(rows)

	goal := func(what string, got, most float64) {
		target := ""
		if pods == 110 {
			target = fmt.Sprintf(" (target %.3g: %s)", most, verdict(got <= most))
		}
		p.Line("%s: %.3g%s", what, got, target)
	}
	goal("ListContainers, of HAProxy's", added(lists, crishim, .5)/added(lists, haproxy, .5), 0.8)
	goal("ListContainers, of the typed forwarder's", added(lists, crishim, .5)/added(lists, typed, .5), 1.0/12)
	goal("ContainerStatus, of the typed forwarder's", added(statuses, crishim, .5)/added(statuses, typed, .5), 0.75)
	goal("Peak MiB, with the watch", usage.PeakMiB(targets[len(targets)-1].pid), 45)
}

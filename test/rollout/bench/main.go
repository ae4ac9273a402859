//go:build linux

// Command bench rolls out Deployments under load with no crishim, with preStop
// sleeps and with drain. It prints what each lost and how long its pods took to
// end, and fails if drain misses its targets.
package main

import (
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"regexp"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/crishim/crishim/test/node"
	"github.com/crishim/crishim/test/rollout"
)

var (
	requests  = flag.Int("requests", 5000, "roll out until each case has sent this many")
	perSecond = flag.Int("rate", 150, "requests a second in each case, at most 500")
	only      = flag.String("only", "", "run only the remedies that match this regular expression")
)

// routes are run side by side, so each remedy meets the same load on the machine.
var routes = []rollout.Route{
	{Balancer: rollout.KubeProxy},
	{Balancer: rollout.HAProxy},
	{Balancer: rollout.HAProxy, Lag: 3 * time.Second},
	{Balancer: rollout.HAProxy, Lag: 10 * time.Second},
}

// remedy is a way to keep requests from being lost. Only drain's node has crishim.
type remedy struct {
	name    string
	sleep   int64
	drain   bool
	results []rollout.Result // by route
}

func main() {
	flag.Parse()
	log.SetFlags(0)
	if err := run(); err != nil {
		log.Fatal("bench-rollout: ", err)
	}
}

func run() error {
	chosen, err := regexp.Compile(*only)
	if err != nil {
		return fmt.Errorf("-only: %w", err)
	}
	if *requests < 1 || *perSecond < 1 || *perSecond > 500 {
		return errors.New("-requests must be at least 1, and -rate from 1 to 500")
	}
	if err := node.Possible(); err != nil {
		return err
	}
	versions := node.Pairs()[0]
	if err := os.Setenv("CRISHIM_NODES", versions.String()); err != nil { // fetch only that pair
		return err
	}
	tools, err := node.Fetch(os.Stderr, "node", "bench")
	if err != nil {
		return err
	}
	longSleep, drain := &remedy{name: "sleep 15", sleep: 15}, &remedy{name: "drain", drain: true}
	all := []*remedy{{name: "no crishim"}, {name: "sleep 5", sleep: 5}, longSleep, drain}
	byNode := map[bool][]*remedy{}
	for _, r := range all {
		if chosen.MatchString(r.name) {
			byNode[r.drain] = append(byNode[r.drain], r)
		}
	}
	if len(byNode) == 0 {
		return errors.New("-only matches none of no crishim, sleep 5, sleep 15 and drain")
	}
	if err := onNode(tools, node.Options{Name: "rollout-stock", Versions: versions}, byNode[false]); err != nil {
		return err
	}
	if err := onNode(tools, node.Options{Name: "rollout", Versions: versions, Crishim: true, Watch: true}, byNode[true]); err != nil {
		return err
	}
	fmt.Printf("\nKubernetes %s, containerd %s, %d requests a second in each case\n\n", versions.Kubelet, versions.Containerd, *perSecond)
	return errors.Join(printTable(all), checkTargets(drain, longSleep))
}

func onNode(tools node.Tools, options node.Options, remedies []*remedy) error {
	if len(remedies) == 0 {
		return nil
	}
	n, err := node.Start(tools, options)
	if err != nil {
		return err
	}
	defer n.Close()
	cluster, err := rollout.Prepare(n)
	if err != nil {
		return err
	}
	for _, r := range remedies {
		log.Printf("Rolling out with %s.", r.name)
		var cases []rollout.Case
		for i, route := range routes {
			cases = append(cases, rollout.Case{
				Name: fmt.Sprintf("%s-%d", strings.ReplaceAll(r.name, " ", "-"), i), Route: route,
				Sleep: r.sleep, Drain: r.drain, Requests: *requests, PerSecond: *perSecond,
			})
		}
		if r.results, err = rollout.Run(cluster, cases...); err != nil {
			return fmt.Errorf("%w (the logs are in %s)", err, n.Dir)
		}
	}
	return nil
}

func printTable(remedies []*remedy) error {
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "THROUGH\tWITH\tFAILED\tOF\tMEDIAN\tEACH POD'S SECONDS FROM DELETE TO EXIT")
	for i, route := range routes {
		for _, r := range remedies {
			if r.results == nil {
				continue
			}
			result := r.results[i]
			fmt.Fprintf(table, "%s\t%s\t%d\t%d\t%.1f s\t", route, r.name, result.Failed, result.Sent, result.Median().Seconds())
			for _, ending := range result.Endings {
				fmt.Fprintf(table, "%.1f ", ending.Seconds())
			}
			fmt.Fprintln(table)
		}
	}
	return table.Flush()
}

// checkTargets judges what was run: drain loses no request, and up to a lag of
// 3 s even its slowest pod ends in under half the median time of sleep 15.
func checkTargets(drain, longSleep *remedy) (missed error) {
	for i, result := range drain.results {
		if result.Failed > 0 {
			missed = errors.Join(missed, fmt.Errorf("%s: drain lost %d requests, the first with: %w", routes[i], result.Failed, result.FirstError))
		}
		if longSleep.results == nil || routes[i].Lag > 3*time.Second {
			continue
		}
		if limit := longSleep.results[i].Median() / 2; result.Longest() >= limit {
			missed = errors.Join(missed, fmt.Errorf("%s: a pod took %v to drain, and half of sleep 15 is %v", routes[i], result.Longest(), limit))
		}
	}
	return missed
}

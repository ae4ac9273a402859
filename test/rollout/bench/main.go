//go:build linux

// Command bench rolls out Deployments of real servers under load, with preStop sleeps
// and with drain. It prints what each lost and how long its pods took to end, and
// fails if drain misses its targets.
package main

import (
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"regexp"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/crishim/crishim/test/node"
	"github.com/crishim/crishim/test/rollout"
)

var (
	requests  = flag.Int("requests", 20000, "the least that each remedy gets, in all its cases together")
	perSecond = flag.Int("rate", 60, "requests a second in each case, at most 500")
	atOnce    = flag.Int("at-once", 4, "how many cases run side by side; on 2 cores, more than 4 starve the pods that exit")
	only      = flag.String("only", "", "run only the remedies that match this regular expression")
)

// A drain lasts for the lag, the slowest answer and 2 s of quiet. So with a lag of
// 3 s, no drain can both wait for a much slower answer and end in 7.5 s.
var routes = []rollout.Route{
	{Balancer: rollout.KubeProxy, Slow: 3 * time.Second},
	{Balancer: rollout.HAProxy, Lag: 10 * time.Second, Slow: 2 * time.Second},
	{Balancer: rollout.HAProxy, Slow: 4 * time.Second},
	{Balancer: rollout.HAProxy, Lag: 3 * time.Second, Slow: time.Second},
}

// remedy is a way to keep requests from being lost. Only drain's node has crishim.
type remedy struct {
	name  string
	sleep int64
	drain bool
	// cases are in the same order for every remedy, and results are theirs.
	cases   []rollout.Case
	results []rollout.Result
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
	if *requests < 1 || *atOnce < 1 || *perSecond < 1 || *perSecond > 500 {
		return errors.New("-requests and -at-once must be at least 1, and -rate from 1 to 500")
	}
	if err := node.Possible(); err != nil {
		return err
	}
	versions := node.Pairs()[0]
	if err := os.Setenv("CRISHIM_NODES", versions.String()); err != nil { // fetch only that pair
		return err
	}
	tools, err := node.Fetch(os.Stderr, "node", "bench", "programs")
	if err != nil {
		return err
	}
	longSleep, drain := &remedy{name: "sleep 15", sleep: 15}, &remedy{name: "drain", drain: true}
	all := []*remedy{{name: "sleep 5", sleep: 5}, longSleep, drain}
	byNode := map[bool][]*remedy{}
	for _, r := range all {
		if chosen.MatchString(r.name) {
			byNode[r.drain] = append(byNode[r.drain], r)
		}
	}
	if len(byNode) == 0 {
		return errors.New("-only matches none of sleep 5, sleep 15 and drain")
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
	apps, err := rollout.RealApps(n)
	if err != nil {
		return err
	}
	for _, r := range remedies {
		for i, route := range routes {
			for _, app := range apps {
				r.cases = append(r.cases, rollout.Case{
					Name: fmt.Sprintf("%s-%s-%d", strings.ReplaceAll(r.name, " ", "-"), app.Name, i), App: app, Route: route,
					Sleep: r.sleep, Drain: r.drain, Requests: 1 + *requests/(len(routes)*len(apps)), PerSecond: *perSecond,
				})
			}
		}
		for cases := range slices.Chunk(r.cases, *atOnce) {
			log.Printf("Rolling out %d Deployments with %s.", len(cases), r.name)
			results, err := rollout.Run(cluster, cases...)
			if err != nil {
				return fmt.Errorf("%w (the logs are in %s)", err, n.Dir)
			}
			r.results = append(r.results, results...)
		}
	}
	return nil
}

func printTable(remedies []*remedy) error {
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "WITH\tTHROUGH\tSLOW ANSWERS\tSERVER\tFAILED\tOF\tMEDIAN\tEACH POD'S SECONDS FROM DELETE TO EXIT")
	for _, r := range remedies {
		var failed, sent int
		for i, result := range r.results {
			c := r.cases[i]
			fmt.Fprintf(table, "%s\t%s\t%v\t%s\t%d\t%d\t%.1f s\t", r.name, c.Route, c.Route.Slow, c.App.Name, result.Failed, result.Sent, result.Median().Seconds())
			for _, ending := range result.Endings {
				fmt.Fprintf(table, "%.1f ", ending.Seconds())
			}
			fmt.Fprintln(table)
			failed, sent = failed+result.Failed, sent+result.Sent
		}
		if sent > 0 {
			fmt.Fprintf(table, "%s\tall\t\t\t%d\t%d\t\t\n", r.name, failed, sent)
		}
	}
	return table.Flush()
}

// checkTargets judges what was run: drain loses no request, and up to a lag of
// 3 s even its slowest pod ends in under half the median time of sleep 15.
func checkTargets(drain, longSleep *remedy) (missed error) {
	for i, result := range drain.results {
		c, limit := drain.cases[i], time.Duration(longSleep.sleep)*time.Second/2
		if result.Failed > 0 {
			missed = errors.Join(missed, fmt.Errorf("%s through %s: drain lost %d requests, the first with: %w", c.App.Name, c.Route, result.Failed, result.FirstError))
		}
		if longSleep.results != nil {
			limit = longSleep.results[i].Median() / 2
		}
		if c.Route.Lag <= 3*time.Second && result.Longest() >= limit {
			missed = errors.Join(missed, fmt.Errorf("%s through %s: a pod took %v to drain, and half of sleep 15 is %v", c.App.Name, c.Route, result.Longest(), limit))
		}
	}
	return missed
}

package main

import (
	"log"
	"os"
	"strings"
	"time"

	"github.com/crishim/crishim/test/node"
	"github.com/crishim/crishim/test/rollout"
)

func onRealNodes() (without, with result, err error) {
	if err := node.Possible(); err != nil {
		return without, with, err
	}
	versions := node.Pairs()[0]
	if err := os.Setenv("CRISHIM_NODES", versions.String()); err != nil { // fetch only that pair
		return without, with, err
	}
	log.Print("Fetching the tools and building crishim. The first time takes some minutes.")
	tools, err := node.Fetch(os.Stderr, "node")
	if err != nil {
		return without, with, err
	}
	log.Printf("Rolling out and deleting pods on kubelet %s and containerd %s, without crishim.", versions.Kubelet, versions.Containerd)
	if without, err = onNode(tools, node.Options{Name: "demo-stock", Versions: versions}); err != nil {
		return without, with, err
	}
	log.Print("And again, with crishim.")
	with, err = onNode(tools, node.Options{Name: "demo", Versions: versions, Crishim: true, Watch: true, Config: config})
	return without, with, err
}

func onNode(tools node.Tools, options node.Options) (r result, err error) {
	n, err := node.Start(tools, options)
	if err != nil {
		return r, err
	}
	defer n.Close()
	var pods []*node.Pod
	for _, show := range shows {
		pod, err := n.Create(show.PodSpec)
		if err != nil {
			return r, err
		}
		defer pod.Close()
		pods, r.lives = append(pods, pod), append(r.lives, &pod.Life)
	}
	settle := func(*node.Pod) error { time.Sleep(time.Second); return nil }
	gone := func(pod *node.Pod) error { return pod.AwaitGone(time.Minute) }
	for _, step := range []func(*node.Pod) error{(*node.Pod).AwaitStart, settle, (*node.Pod).Delete, gone} {
		for _, pod := range pods {
			if err := step(pod); err != nil {
				return r, err
			}
		}
	}
	for line := range strings.Lines(n.Read("containerd.log")) {
		if strings.Contains(line, "level=error") && strings.Contains(line, "ContainerStatus") && strings.Contains(line, "not found") {
			r.notFound++
		}
	}
	// It is shown first and run last, so that its pods add nothing to that count.
	cluster, err := rollout.Prepare(n)
	if err != nil {
		return r, err
	}
	results, err := rollout.Run(cluster, lateBalancer)
	r.rollout = &results[0]
	return r, err
}

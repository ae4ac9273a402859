package advice

import (
	"maps"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/crishim/crishim/test/node"
)

// This file has the words in which the tables describe pods, and changes to them.

type change = func(*node.PodSpec)

// pod has containers and a grace, and then the changes.
func pod(grace int64, containers []node.Container, changes ...change) node.PodSpec {
	spec := node.PodSpec{Grace: grace, Containers: containers}
	all(changes...)(&spec)
	return spec
}

func of(containers ...node.Container) []node.Container { return containers }

func all(changes ...change) change {
	return func(spec *node.PodSpec) {
		for _, change := range changes {
			change(spec)
		}
	}
}

func needs(name string, drain time.Duration) node.Container {
	return node.Container{Name: name, Drain: drain}
}

// runs is an app that exits with 143 on SIGTERM. After an exit with 0, the kubelet would not say that it had evicted the pod.
func runs(script string) node.Container {
	return node.Container{Name: "app", Script: script, Code: 143}
}

// untilTold is a Script that exits once the pod's step finishes has been taken.
const untilTold = onceTold + "echo drained >&3; exit"

const onceTold = "until [ -e /life/go ]; do sleep 0.5 & wait; done; "

func in(namespace string) change { return func(spec *node.PodSpec) { spec.Namespace = namespace } }

// asking sets annotations, given as "drain=true drain-max=4s". An empty value removes one.
func asking(pairs string) change {
	return func(spec *node.PodSpec) {
		annotations := map[string]string{}
		maps.Copy(annotations, spec.Annotations)
		for pair := range strings.FieldsSeq(pairs) {
			key, value, _ := strings.Cut(pair, "=")
			if annotations["crishim.io/"+key] = value; value == "" {
				delete(annotations, "crishim.io/"+key)
			}
		}
		spec.Annotations = annotations
	}
}

func editing(edit func(*corev1.Pod)) change {
	return func(spec *node.PodSpec) {
		earlier := spec.Edit
		spec.Edit = func(pod *corev1.Pod) {
			if earlier != nil {
				earlier(pod)
			}
			edit(pod)
		}
	}
}

// editingApp changes the first container.
func editingApp(edit func(*corev1.Container)) change {
	return editing(func(pod *corev1.Pod) { edit(&pod.Spec.Containers[0]) })
}

// with replaces the container of the same name.
func with(c node.Container) change {
	return func(spec *node.PodSpec) {
		for i := range spec.Containers {
			if spec.Containers[i].Name == c.Name {
				spec.Containers[i] = c
			}
		}
	}
}

var asAJob = editing(func(pod *corev1.Pod) { pod.Spec.RestartPolicy = corev1.RestartPolicyNever })

func amount(name corev1.ResourceName, quantity string) corev1.ResourceList {
	return corev1.ResourceList{name: resource.MustParse(quantity)}
}

func limited(name corev1.ResourceName, quantity string) change {
	return editingApp(func(c *corev1.Container) { c.Resources.Limits = amount(name, quantity) })
}

func requesting(name corev1.ResourceName, quantity string) change {
	return editingApp(func(c *corev1.Container) { c.Resources.Requests = amount(name, quantity) })
}

// quitByItsHook has an HTTP preStop hook that ends it, which nothing can hold.
func quitByItsHook(name string, native bool) node.Container {
	return node.Container{
		Name: name, Native: native,
		Script:  `mkdir -p /tmp/www/cgi-bin; printf '#!/bin/sh\nkill 1; sleep 5\n' >/tmp/www/cgi-bin/quit; chmod +x /tmp/www/cgi-bin/quit; httpd -p 8080 -h /tmp/www`,
		PreStop: &corev1.LifecycleHandler{HTTPGet: &corev1.HTTPGetAction{Path: "/cgi-bin/quit", Port: intstr.FromInt32(8080)}},
	}
}

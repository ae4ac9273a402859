package manifest

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	kjson "k8s.io/apimachinery/pkg/util/json"
)

// Workload is an object that makes pods, or is one.
type Workload struct {
	// Namespace is empty if the manifest names none.
	Kind, Namespace, Name string
	// UID and Owner, the UID of its controller, are set only in what a cluster has printed.
	UID, Owner string
	// Source is the template that Helm made it from, if it did.
	Source string
	// Pod has only the fields that bear on how it stops.
	Pod corev1.Pod
	// Stray has the annotations and labels that are not annotations of the pod.
	Stray []Stray

	object, template part
}

// Stray is an annotation of a controller, or any label.
type Stray struct {
	Key string
	// Where is the path to it, such as metadata.annotations.
	Where string
	place part
}

// Line is the line that it is on.
func (s Stray) Line() int { return s.place.line() }

// Line is that on which the workload begins.
func (w Workload) Line() int { return w.object.line() }

// LineOf returns the line of a part of its pod, such as "spec", "containers", 0, or else of the nearest thing to it.
func (w Workload) LineOf(path ...any) int { return w.template.at(path...).line() }

// TemplatePath is the way from the workload to one part of its pod, such as spec.template.metadata.
func (w Workload) TemplatePath(path ...any) string { return w.object.wayTo(w.template.at(path...)) }

func (p part) wayTo(inner part) string {
	var steps []string
	for _, step := range inner.path[len(p.path):] {
		steps = append(steps, fmt.Sprint(step))
	}
	return strings.Join(steps, ".")
}

// templatePaths are where objects keep a pod's template. Custom kinds, such as Argo's Rollout, follow the built-in ones.
var templatePaths = [][]any{{"spec", "template"}, {"spec", "jobTemplate", "spec", "template"}, {"template"}}

// builtIn are the kinds that count as workloads even without containers, as in a patch.
var builtIn = map[string][]any{
	"Pod": {}, "PodTemplate": templatePaths[2], "CronJob": templatePaths[1], "Job": templatePaths[0], "Deployment": templatePaths[0],
	"StatefulSet": templatePaths[0], "DaemonSet": templatePaths[0], "ReplicaSet": templatePaths[0], "ReplicationController": templatePaths[0],
}

// add takes an object, a List or an array. The API server leaves the kind out of a typed list's items.
func (f *File) add(p part, kindOfItems string) {
	kind := cmp.Or(p.at("kind").text(), kindOfItems)
	for i := range p.list() {
		f.add(p.at(i), kindOfItems)
	}
	if kind == "" && p.at("apiVersion").value != nil && p.at("spec").value != nil {
		f.Faults = append(f.Faults, Fault{p.line(), "this object has no kind"})
	}
	if kind == "" || p.fields() == nil {
		return
	}
	f.Objects++
	if fault, joined := p.joinedFault(); joined {
		f.Faults = append(f.Faults, fault)
		return
	}
	if items := p.at("items"); items.list() != nil {
		f.add(items, strings.TrimSuffix(kind, "List"))
		return
	}
	for name := range builtIn {
		if strings.EqualFold(name, strings.TrimSpace(kind)) {
			kind = name
		}
	}
	path, known := builtIn[kind]
	if i := slices.IndexFunc(templatePaths, func(path []any) bool { return p.at(path...).at("spec", "containers").list() != nil }); !known && i >= 0 {
		path, known = templatePaths[i], true
	}
	if known {
		f.addWorkload(kind, p, p.at(path...))
	}
}

func (f *File) addWorkload(kind string, object, template part) {
	meta := object.at("metadata")
	w := Workload{
		Kind: kind, Namespace: meta.at("namespace").text(), Name: cmp.Or(meta.at("name").text(), meta.at("generateName").text()),
		UID: meta.at("uid").text(), Source: object.doc.source(), object: object, template: template,
	}
	for i := range meta.at("ownerReferences").list() {
		if owner := meta.at("ownerReferences", i); owner.at("controller").value == true {
			w.Owner = owner.at("uid").text()
		}
	}
	for depth := len(object.path); depth <= len(template.path); depth++ {
		for _, field := range []string{"annotations", "labels"} {
			if entries := object.at(template.path[len(object.path):depth]...).at("metadata", field); depth < len(template.path) || field == "labels" {
				for _, key := range slices.Sorted(maps.Keys(entries.fields())) {
					w.Stray = append(w.Stray, Stray{key, object.wayTo(entries), entries.at(key)})
				}
			}
		}
	}
	w.Pod.Labels, w.Pod.Annotations = f.texts(template.at("metadata", "labels"), false), f.texts(template.at("metadata", "annotations"), true)
	faults, spec := len(f.Faults), template.at("spec")
	f.decode(spec.at("terminationGracePeriodSeconds"), &w.Pod.Spec.TerminationGracePeriodSeconds)
	f.decode(spec.at("restartPolicy"), &w.Pod.Spec.RestartPolicy)
	f.decode(spec.at("shareProcessNamespace"), &w.Pod.Spec.ShareProcessNamespace)
	w.Pod.Spec.Containers, w.Pod.Spec.InitContainers = f.containers(spec.at("containers")), f.containers(spec.at("initContainers"))
	if len(f.Faults) == faults { // or else a plan of it would be wrong
		f.Workloads = append(f.Workloads, w)
	}
}

// texts reads labels or annotations. If strict, a value that the API server would refuse is a fault.
func (f *File) texts(p part, strict bool) map[string]string {
	texts := map[string]string{}
	if strict {
		f.decode(p, new(map[string]any))
	}
	for _, key := range slices.Sorted(maps.Keys(p.fields())) {
		switch value := p.at(key).value.(type) {
		case string:
			texts[key] = value
		case nil:
		default:
			if data, _ := json.Marshal(value); strict {
				texts[key] = string(data)
				f.Faults = append(f.Faults, Fault{p.at(key).line(), fmt.Sprintf("%.80s: the value of an annotation must be a string, so put it in quotes", key)})
			}
		}
	}
	return texts
}

func (f *File) containers(list part) (containers []corev1.Container) {
	f.decode(list, new([]map[string]any))
	for i := range list.list() {
		p, c := list.at(i), corev1.Container{Name: fmt.Sprint("container-", i)} // Knative names them itself
		f.decode(p.at("name"), &c.Name)
		f.decode(p.at("restartPolicy"), &c.RestartPolicy)
		if hook := p.at("lifecycle", "preStop"); hook.value != nil {
			c.Lifecycle = &corev1.Lifecycle{}
			f.decode(hook, &c.Lifecycle.PreStop)
		}
		for field, words := range map[string]*[]string{"command": &c.Command, "args": &c.Args} {
			for _, word := range p.at(field).list() {
				*words = append(*words, fmt.Sprint(word))
			}
		}
		containers = append(containers, c)
	}
	return containers
}

func (f *File) decode(p part, into any) {
	data, err := json.Marshal(p.value)
	if err = cmp.Or(err, kjson.Unmarshal(data, into)); err == nil {
		return
	}
	text := fmt.Sprintf("%v: %.200v", p.path[len(p.path)-1], err)
	if mismatch := new(json.UnmarshalTypeError); errors.As(err, &mismatch) {
		field := strings.Trim(fmt.Sprint(p.path[len(p.path)-1], ".", mismatch.Field), ".")
		text = fmt.Sprintf("%s: the API server takes no %s here", field, mismatch.Value)
	}
	f.Faults = append(f.Faults, Fault{p.line(), text})
}

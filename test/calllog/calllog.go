// Package calllog writes call logs from short scripts, for the tests of what reads them.
package calllog

import (
	"bytes"
	"cmp"
	"encoding/json"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"sigs.k8s.io/yaml"

	"github.com/crishim/crishim/internal/journal"
)

// Whole endings, each over at 0 s.
const (
	deleted = `
		-4 cause - code: pod-delete, asked: 4, count: 1
		-4 profile app role: regular, restartPolicy: Always, grace: 4, mode: enforce
		-4 forwarded app sent: 4, deadline: 0`
	tornDown = `
		0 teardown - code: teardown-began
		0 teardown - code: teardown-done`
	// Clean has nothing wrong, and no change by crishim.
	Clean = deleted + `
		-3 exited app exitCode: 0` + tornDown
	// Killed has an app that ignores SIGTERM.
	Killed = deleted + `
		0 exited app exitCode: 137` + tornDown
	// Ordered has nothing wrong, and a sidecar that crishim held.
	Ordered = deleted + `
		-4 profile proxy role: regular, sidecar: true, restartPolicy: Always, grace: 4, mode: enforce
		-3 exited app exitCode: 0
		-3 held proxy sent: 3, heldSeconds: 1, deadline: 0, rule: stop-order, code: awaited-exit, waitedFor: app
		-2.9 exited proxy exitCode: 0` + tornDown
)

// Crash is a death of the app, after some earlier ones, in a pod that runs on.
func Crash(earlier int) string {
	return strings.ReplaceAll(`
		0 exited app#N exitCode: 3, attempt: N
		0 profile app#N code: exited-unasked, role: regular, restartPolicy: Always, mode: enforce`, "N", strconv.Itoa(earlier))
}

// Pod is what a script is of. It is of shop/deployment/web unless it says otherwise.
type Pod struct{ Namespace, Name, Workload string }

// Script writes lines of a call log from lines such as "5 exited app#2 exitCode: 1":
// seconds after start, an event, a container's run or "-", and other fields in YAML. A
// deadline is in seconds too.
func (p Pod) Script(t testing.TB, start time.Time, text string) string {
	t.Helper()
	var log bytes.Buffer
	at := func(seconds float64) time.Time { return start.UTC().Add(time.Duration(seconds * float64(time.Second))) }
	for line := range strings.Lines(strings.TrimSpace(text)) {
		words, fields := strings.Fields(line), map[string]any{}
		seconds, err := strconv.ParseFloat(words[0], 64)
		if err = cmp.Or(err, yaml.Unmarshal([]byte("{"+strings.Join(words[3:], " ")+"}"), &fields)); err != nil {
			t.Fatalf("%s: %v", line, err)
		}
		if deadline, ok := fields["deadline"].(float64); ok {
			fields["deadline"] = at(deadline)
		}
		r := journal.Record{
			Version: 1, Time: at(seconds), Event: journal.Event(words[1]),
			Namespace: cmp.Or(p.Namespace, "shop"), Pod: p.Name, UID: "uid-" + p.Name, Workload: cmp.Or(p.Workload, "deployment/web"),
		}
		if words[2] != "-" {
			r.Container, _, _ = strings.Cut(words[2], "#")
			r.ContainerID = p.Name + words[2]
		}
		if r.Event == journal.Forwarded || r.Event == journal.Held {
			r.Method = map[bool]string{true: "StopPodSandbox", false: "StopContainer"}[words[2] == "-"]
		}
		data, _ := json.Marshal(fields)
		decoder := json.NewDecoder(bytes.NewReader(data))
		if decoder.DisallowUnknownFields(); decoder.Decode(&r) != nil {
			t.Fatalf("%s has a field that no record has", line)
		}
		_ = json.NewEncoder(&log).Encode(r)
	}
	return log.String()
}

// Append adds a script that begins now to the call log in a state folder.
func (p Pod) Append(t testing.TB, stateDir, text string) {
	t.Helper()
	file, err := os.OpenFile(filepath.Join(stateDir, "calls.jsonl"), os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err == nil {
		_, err = file.WriteString(p.Script(t, time.Now(), text))
		err = cmp.Or(err, file.Close())
	}
	if err != nil {
		t.Fatal(err)
	}
}

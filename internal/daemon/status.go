package daemon

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"time"

	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crishim/crishim/internal/config"
	"github.com/crishim/crishim/internal/metrics"
	"github.com/crishim/crishim/internal/proxy"
	"github.com/crishim/crishim/internal/stop/machine"
	"github.com/crishim/crishim/internal/version"
)

// probeTimeout is how long a healthy runtime may take over a Version call.
const probeTimeout = 2 * time.Second

// statusFormat is the version of Status.
const statusFormat = 2

// Pending is an exit that waits until it would fail nothing, or a hand-over that waits for the new process.
type Pending struct {
	Since time.Time `json:"since"`
	// Calls counts the starts, hooks and stops in flight.
	Calls int `json:"calls"`
	// RulesBusy says that a rule has work of its own under way.
	RulesBusy bool `json:"rulesBusy"`
	// HandOver says that it is a hand-over, and Failed why the last new process could not serve.
	HandOver bool   `json:"handOver,omitempty"`
	Failed   string `json:"failed,omitempty"`
}

// Status is what `crishim status` shows.
type Status struct {
	Format int `json:"format"`
	// Problems is empty when crishim is healthy.
	Problems []string  `json:"problems"`
	Version  string    `json:"version"`
	PID      int       `json:"pid"`
	Started  time.Time `json:"started"`
	// Pending is nil unless this process has been asked to exit or to hand over.
	Pending *Pending `json:"pending,omitempty"`
	// HandsOver says that a restart need not wait for a moment with no call in flight.
	HandsOver bool         `json:"handsOver,omitempty"`
	Finishing []OldProcess `json:"finishing,omitempty"`
	// Relay is empty unless this process is a plain relay, and then says why.
	Relay string `json:"relay,omitempty"`

	RuntimeEndpoint string `json:"runtimeEndpoint"`
	// Runtime is its name and version, and empty if it does not answer.
	Runtime string `json:"runtime"`
	// Watch is off, up or down.
	Watch string                 `json:"watch"`
	Mode  config.Mode            `json:"mode"`
	Rules map[string]config.Mode `json:"rules"`

	Sandboxes    int              `json:"sandboxes"`
	Containers   int              `json:"containers"`
	Ending       []machine.Status `json:"ending"`
	Peers        []proxy.Peer     `json:"peers"`
	DroppedLines int64            `json:"droppedLines"`

	layersOff int
}

// Status asks the runtime for its version, and gathers the rest.
func (d *Daemon) Status(ctx context.Context) Status {
	s := Status{
		Format: statusFormat, Problems: []string{}, Version: version.String(), PID: os.Getpid(), Started: d.started, Relay: d.relayCause,
		HandsOver: d.options.resign != nil, RuntimeEndpoint: d.options.Runtime, Watch: "off", Mode: d.config.Load().Mode, Rules: map[string]config.Mode{},
		Ending: []machine.Status{}, Peers: []proxy.Peer{}, DroppedLines: d.journal.Dropped() + d.logQueue.Dropped(),
	}
	var err error
	if s.Runtime, err = RuntimeVersion(ctx, d.runtime); err != nil {
		s.Problems = append(s.Problems, fmt.Sprintf("the runtime at %s does not answer: %v", d.options.Runtime, status.Code(err)))
	}
	if server := d.server.Load(); server != nil {
		s.Peers = append(s.Peers, server.Peers()...)
		if pending := d.pending.Load(); pending != nil {
			s.Pending = new(*pending)
			s.Pending.Calls = server.FragileCalls()
			s.HandsOver = s.HandsOver && pending.HandOver // after SIGTERM it is too late
		}
	}
	if s.Pending != nil && s.Pending.Failed != "" {
		s.Problems = append(s.Problems, "a new process could not serve, so this one goes on: "+s.Pending.Failed+". Mend that, and run crishim restart")
	}
	if problem := d.listenProblem.Load(); problem != nil {
		s.Problems = append(s.Problems, *problem)
	}
	if d.relayCause != "" {
		s.Problems = append(s.Problems, d.relayProblem())
	} else {
		d.addRules(&s)
		d.addOldProcesses(ctx, &s)
	}
	return s
}

// addRules adds all that a plain relay lacks.
func (d *Daemon) addRules(s *Status) {
	cfg := d.config.Load()
	s.Ending = append(s.Ending, d.terminator.Endings()...)
	s.Sandboxes, s.Containers = d.pods.Size()
	for _, name := range RuleNames() {
		s.Rules[name] = cfg.ModeOf(name)
	}
	if s.Pending != nil {
		s.Pending.RulesBusy = d.terminator.InHook()
	}
	if d.watch == nil && cfg.Anywhere(func(c *config.Config) bool { return c.Drain.Enabled }) {
		s.Problems = append(s.Problems, "the configuration asks for drain, which needs the API watch: give serve a --kubeconfig")
	}
	if d.watch != nil {
		s.Watch = "up"
		if err := d.watch.Err(); err != nil {
			s.Watch, s.Problems = "down", append(s.Problems, "the API watch is down: "+err.Error())
		}
	}
	if problem := *d.configProblem.Load(); problem != "" {
		s.Problems = append(s.Problems, problem)
	}
	if err := d.journal.Err(); err != nil {
		s.Problems = append(s.Problems, "the call log cannot be written: "+err.Error())
	}
	if err := d.terminator.SaveErr(); err != nil {
		s.Problems = append(s.Problems, "deadlines cannot be saved: "+err.Error())
	}
	for _, layer := range d.layers {
		if layer.Breaker.Off() {
			s.layersOff++
			s.Problems = append(s.Problems, layer.Breaker.Name()+" kept panicking, and is off until crishim restarts")
		}
	}
}

func (d *Daemon) metricsState() metrics.State {
	s := d.Status(d.exiting)
	return metrics.State{
		RuntimeUp: s.Runtime != "", Watching: s.Watch != "off", WatchUp: s.Watch == "up", ConfigOK: *d.configProblem.Load() == "",
		Relay: s.Relay != "", RestartPending: s.Pending != nil,
		EndingPods: len(s.Ending), LayersOff: s.layersOff, DroppedLines: s.DroppedLines,
	}
}

// RuntimeVersion returns a runtime's name and version.
func RuntimeVersion(ctx context.Context, runtime proxy.Caller) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	reply := runtime(ctx, cri.RuntimeService_Version_FullMethodName, nil)
	if reply.Err != nil {
		return "", reply.Err
	}
	var v cri.VersionResponse
	_ = proto.Unmarshal(reply.Bytes(), &v) // any answer shows that it is there
	return v.GetRuntimeName() + " " + v.GetRuntimeVersion(), nil
}

// Probe is RuntimeVersion over a connection of its own.
func Probe(ctx context.Context, socket string) (string, error) {
	runtime, err := proxy.Dial(socket)
	if err != nil {
		return "", err
	}
	defer runtime.Close()
	return RuntimeVersion(ctx, runtime.Call)
}

// statusSocket is beside the CRI socket, which must serve nothing but CRI.
func statusSocket(listen string) string { return listen + ".status" }

// FetchStatus asks the crishim that serves CRI at listen.
func FetchStatus(ctx context.Context, listen string) (Status, error) {
	return fetchStatus(ctx, statusSocket(listen), listen)
}

// fetchStatus names the crishim by what in its errors.
func fetchStatus(ctx context.Context, socket, what string) (s Status, err error) {
	answer, err := ask(ctx, socket, http.MethodGet, "/status", "")
	if err != nil {
		return s, fmt.Errorf("no crishim answers for %s: %w", what, err)
	}
	err = json.Unmarshal(answer, &s)
	return s, err
}

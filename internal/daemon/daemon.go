// Package daemon wires the proxy, the rules and the outputs into a running crishim.
package daemon

import (
	"context"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	corev1 "k8s.io/api/core/v1"

	"github.com/crishim/crishim/internal/config"
	"github.com/crishim/crishim/internal/handover"
	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/internal/metrics"
	"github.com/crishim/crishim/internal/node/pods"
	"github.com/crishim/crishim/internal/node/watch"
	"github.com/crishim/crishim/internal/proxy"
	"github.com/crishim/crishim/internal/stop/runner"
)

// exitWait bounds how long background work may delay an exit.
const exitWait = 2 * time.Second

// Options is the command line of serve. The three sockets are absolute paths.
type Options struct {
	Listen, Runtime, Image string
	ConfigFile, StateDir   string
	// ObserveOnBadConfig starts with a bad ConfigFile all the same, so that a
	// typo cannot keep a node down after a restart.
	ObserveOnBadConfig   bool
	Kubeconfig, NodeName string
	MetricsAddress       string
	LogLevel             zapcore.Level
	Log                  io.Writer
	Boot                 runner.Boot
	// CallLog is set by Serve, to the files under StateDir.
	CallLog io.WriteCloser

	// socket is the one that systemd passed. inTime is asked once whether the start
	// may still go ahead, and serving hears when calls flow. resign has systemd
	// start a new process beside this one. All may be nil.
	socket  *net.UnixListener
	inTime  func() bool
	resign  func() error
	serving func(Options)
}

// Daemon is one crishim. Its methods are safe for concurrent use.
type Daemon struct {
	// These do not change once calls flow.
	options Options
	started time.Time
	// relayCause is why this is a plain relay, which has no pods and no terminator. It is empty otherwise.
	relayCause string
	logQueue   *journal.Queue
	log        *zap.Logger
	journal    *journal.Writer
	metrics    *metrics.Metrics // nil if they are off
	api        *watch.Client    // nil if the watch is off, and so are the next three
	watch      *watch.Watch
	events     *watch.Events
	labeller   *watch.Labeller
	runtime    proxy.Caller
	custody    *handover.Custody
	pods       *pods.Registry
	terminator *runner.Terminator
	layers     []proxy.Layer
	// sawPod, if wire sets it, gets each whole pod from the watch, and whether it is gone.
	sawPod func(pod *corev1.Pod, gone bool)

	config        atomic.Pointer[config.Config]
	configProblem atomic.Pointer[string]
	listenProblem atomic.Pointer[string]       // nil if there is none
	server        atomic.Pointer[proxy.Server] // nil without sockets
	pending       atomic.Pointer[Pending]      // nil until it is asked to exit or to hand over

	exiting context.Context
	exit    context.CancelFunc
	// inCharge is closed once this process has the socket, and retired ends when it no longer has.
	inCharge chan struct{}
	retired  context.Context
	retire   context.CancelFunc
	// working is held for reading by all background work, so that Close can wait for it.
	working sync.RWMutex
}

// New starts everything but the sockets. Close it afterwards.
func New(options Options, cfg *config.Config, runtime proxy.Caller) *Daemon {
	d := newWaiting(options, cfg, runtime)
	d.takeCharge()
	return d
}

// newWaiting returns a daemon that learns of the node, but has no pod until takeCharge.
func newWaiting(options Options, cfg *config.Config, runtime proxy.Caller) *Daemon {
	d := newBare(options, cfg, runtime, "")
	d.wire(runtime)
	if options.Kubeconfig != "" {
		d.startWatch()
	}
	return d
}

// newBare returns a daemon with outputs and no rules.
func newBare(options Options, cfg *config.Config, runtime proxy.Caller, relayCause string) *Daemon {
	d := &Daemon{options: options, started: time.Now(), runtime: runtime, relayCause: relayCause}
	d.exiting, d.exit = context.WithCancel(context.Background())
	d.retired, d.retire = context.WithCancel(d.exiting)
	d.inCharge, d.custody = make(chan struct{}), handover.NewCustody(options.Listen)
	d.config.Store(cfg)
	d.configProblem.Store(new(""))
	d.openOutputs()
	if options.Kubeconfig != "" {
		d.startLabels()
	}
	return d
}

// hooksDir is for what must outlive a crash but never reach a disk: beside the
// socket, which is in /run. It is "" unless systemd holds the socket. Any other
// may be on a disk, and closes with the process, which fails the kubelet's next
// call as a crash of containerd does.
func (o Options) hooksDir() string {
	if o.socket == nil {
		return ""
	}
	return o.Listen + ".hooks"
}

// Layers returns the rules, for a proxy to put before the runtime.
func (d *Daemon) Layers() []proxy.Layer { return d.layers }

// Pods returns the registry.
func (d *Daemon) Pods() *pods.Registry { return d.pods }

func (d *Daemon) background(breaker *proxy.Breaker, work func(context.Context)) {
	counted := d.working.TryRLock() // fails only once Close is waiting
	go func() {
		if counted {
			defer d.working.RUnlock()
		}
		breaker.Do(func() { work(d.exiting) })
	}()
}

func (d *Daemon) startWatch() {
	d.watch = watch.NewWatch(d.api, d.options.NodeName, d.pods, watch.Listeners{
		Pod: d.sawPod, Node: d.labeller.Saw,
		PodsChanged: func(err error) {
			if err != nil {
				d.log.Warn("the API watch is down; rules that need it rest", zap.Error(err))
			} else {
				d.log.Info("watching pods")
			}
		},
		NodeChanged: func(err error) {
			if err != nil {
				d.log.Info("the Node cannot be watched, so it is not labelled, and Karpenter's taint is not seen", zap.Error(err))
			} else {
				d.log.Info("watching the Node")
			}
		},
	})
	breaker := proxy.NewBreaker("watch", d.panicked)
	d.background(breaker, d.events.Run)
	again := func(follow func(context.Context)) func(context.Context) {
		return func(ctx context.Context) {
			for ctx.Err() == nil && !breaker.Off() {
				breaker.Do(func() { follow(ctx) })
			}
		}
	}
	d.background(breaker, again(d.watch.FollowPods))
	d.background(breaker, again(d.watch.FollowNode))
	if d.release() != "" { // it writes the configuration file
		d.whileInCharge(breaker, again(d.followRelease))
	}
}

// Close hands the ending pods over, ends background work and flushes the logs.
func (d *Daemon) Close() {
	d.terminator.HandOver()
	d.closeBare()
}

func (d *Daemon) closeBare() {
	d.exit()
	for until := time.Now().Add(exitWait); time.Now().Before(until) && !d.working.TryLock(); {
		time.Sleep(5 * time.Millisecond)
	}
	d.journal.Close()
	d.logQueue.Close()
}

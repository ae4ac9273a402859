package daemon

import (
	"context"

	"go.uber.org/zap"

	"github.com/crishim/crishim/internal/metrics"
	"github.com/crishim/crishim/internal/node/watch"
	"github.com/crishim/crishim/internal/proxy"
	"github.com/crishim/crishim/internal/version"
)

// relayMode is shown in place of a mode by a plain relay.
const relayMode = "relay"

// startLabels keeps the Node's labels true, in the background.
func (d *Daemon) startLabels() {
	d.labeller = watch.NewLabeller(d.api, d.nodeLabels, func(err error) {
		d.log.Warn("the Node's labels cannot be set", zap.Error(err))
	})
	breaker := proxy.NewBreaker("watch", d.panicked)
	d.whileInCharge(breaker, d.labeller.Run)
	if d.relayCause != "" { // which has no watch to show it the Node
		d.background(breaker, func(ctx context.Context) { d.labeller.Follow(ctx, d.api, d.options.NodeName) })
	}
}

func (d *Daemon) nodeLabels() watch.Labels {
	labels := watch.Labels{Version: version.String(), Mode: relayMode, Release: d.release().Label()}
	if d.relayCause == "" {
		labels.Mode = string(d.config.Load().NodeEffect(RuleNames()))
	}
	return labels
}

// metricsWithModes adds the node's own mode, and that of each entry under "namespaces".
func (d *Daemon) metricsWithModes() metrics.State {
	state, cfg, rules := d.metricsState(), d.config.Load(), RuleNames()
	if d.relayCause != "" {
		state.Mode = relayMode
		return state
	}
	state.Mode = string(cfg.Effect(rules))
	for _, entry := range cfg.Entries() {
		state.Entries = append(state.Entries, metrics.Entry{Name: entry.Entry, Mode: string(entry.Effect(rules))})
	}
	return state
}

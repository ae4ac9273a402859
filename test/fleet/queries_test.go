//go:build e2e && linux

package fleet

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/VictoriaMetrics/metricsql"
	prometheus "github.com/prometheus/client_golang/api/prometheus/v1"
	"github.com/prometheus/common/model"
	"k8s.io/apimachinery/pkg/util/sets"
)

// query is one of an alert or the dashboard.
type query struct {
	of, text string
	// shows has the labels that its legend or its annotations print.
	shows []string
}

// runQueries runs every query of the alerts and the dashboard. Prometheus answers one that names a metric
// or a label that does not exist with an empty result, as it answers an alert that is quiet. So each is also taken apart.
func (p proof) runQueries() {
	for complaint, wrong := range map[string]query{
		"no series crishim_no_such_total": {text: `crishim_no_such_total > 0`},
		"no series up{":                   {text: `up{job="no-such-job"} == 0`},
		"no label verb":                   {text: `sum(rate(crishim_calls_total{verb!="x"}[1m])) or vector(0)`},
		"no label zone":                   {text: `sum by (zone) (crishim_calls_total)`},
		"no label host":                   {text: `crishim_relay and on (host) up`},
		"no label code":                   {text: `sum by (method) (crishim_calls_total)`, shows: []string{"code"}},
		"no label le":                     {text: `histogram_quantile(0.9, sum by (rule) (crishim_held_seconds_bucket))`},
	} {
		p.expectText("the verdict on "+wrong.text, fmt.Sprint(p.checkQuery(wrong)), complaint)
	}
	alerts, panels := p.alertQueries(), p.dashboardQueries()
	if p.Logf("%d queries of alerts, and %d of the dashboard", len(alerts), len(panels)); len(alerts) == 0 || len(panels) == 0 {
		p.Error("some queries were not found")
	}
	for _, q := range append(alerts, panels...) {
		if err := p.checkQuery(q); err != nil {
			p.Errorf("%s: %s: %v", q.of, q.text, err)
		}
	}
	for _, q := range panels {
		if value, _, _, _ := p.prometheus.Query(context.Background(), q.text, time.Now()); value == nil || value.String() == "" {
			p.Errorf("%s shows nothing: %s", q.of, q.text)
		}
	}
}

func (p proof) alertQueries() (queries []query) {
	for _, alert := range p.alerts() {
		queries = append(queries, query{"the alert " + alert.Name, alert.Query, submatches(`\$labels\.(\w+)`, alert.Annotations.String()+alert.Labels.String())})
	}
	return queries
}

type dashboardPanel struct {
	Title   string
	Targets []struct{ Expr, LegendFormat string }
	Panels  []dashboardPanel
}

// dashboardQueries fills in the variables as Grafana does where All is chosen.
func (p proof) dashboardQueries() (queries []query) {
	file, err := os.ReadFile(filepath.Join(tools.Checkout, "deploy/monitoring/dashboard.json"))
	must(p, err)
	var dashboard struct {
		dashboardPanel
		Templating struct {
			List []struct{ Name, Type, Query, AllValue string }
		}
	}
	p.decode(string(file), &dashboard)
	variables := []string{"$__rate_interval", "5m", "$__range", "6h"}
	for _, variable := range dashboard.Templating.List {
		if variable.Type != "query" {
			continue
		}
		values := regexp.MustCompile(`^label_values\((.+), *(\w+)\)$`).FindStringSubmatch(variable.Query)
		if values == nil {
			p.Fatalf("the variable %s is not of the form label_values(SERIES, LABEL)", variable.Name)
		}
		queries = append(queries, query{"the variable " + variable.Name, values[1], values[2:]})
		variables = append(variables, "$"+variable.Name, variable.AllValue)
	}
	var add func(dashboardPanel)
	add = func(panel dashboardPanel) {
		for _, target := range panel.Targets {
			queries = append(queries, query{"the panel " + panel.Title, target.Expr, submatches(`\{\{ *(\w+) *\}\}`, target.LegendFormat)})
		}
		for _, inner := range panel.Panels {
			add(inner)
		}
	}
	add(dashboard.dashboardPanel)
	for i := range queries {
		queries[i].text = strings.NewReplacer(variables...).Replace(queries[i].text)
	}
	return queries
}

func submatches(pattern, text string) (found []string) {
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		found = append(found, match[1])
	}
	return found
}

func (p proof) checkQuery(q query) error {
	if _, _, _, err := p.prometheus.Query(context.Background(), q.text, time.Now()); err != nil {
		return err
	}
	parsed, err := metricsql.Parse(q.text)
	if err != nil {
		return err
	}
	walk := labelWalk{prometheus: p.prometheus}
	walk.need(walk.labelsOf(parsed), q.shows, parsed)
	return walk.err
}

// labelWalk follows labels from the series that Prometheus has up through a query, and gathers what is missing.
type labelWalk struct {
	prometheus prometheus.API
	err        error
}

func (w *labelWalk) need(have sets.Set[string], labels []string, in metricsql.Expr) {
	for _, label := range labels {
		if !have.Has(label) {
			w.err = errors.Join(w.err, fmt.Errorf("%s has no label %s", in.AppendString(nil), label))
		}
	}
}

// labelsOf returns the labels that the results of some expressions can have.
func (w *labelWalk) labelsOf(expressions ...metricsql.Expr) sets.Set[string] {
	labels := sets.New[string]()
	for _, expression := range expressions {
		switch e := expression.(type) {
		case *metricsql.MetricExpr:
			labels = labels.Union(w.ofSelector(e))
		case *metricsql.RollupExpr:
			labels = labels.Union(w.labelsOf(e.Expr))
		case *metricsql.FuncExpr:
			labels = labels.Union(w.ofFunction(e))
		case *metricsql.AggrFuncExpr:
			labels = labels.Union(w.ofAggregate(e))
		case *metricsql.BinaryOpExpr:
			left, right := w.labelsOf(e.Left), w.labelsOf(e.Right)
			w.need(left.Union(right), e.GroupModifier.Args, e)
			if e.GroupModifier.Op == "on" {
				w.need(left.Intersection(right), e.GroupModifier.Args, e)
			}
			w.need(left.Union(right), e.JoinModifier.Args, e)
			labels = labels.Union(left).Union(right)
		}
	}
	return labels
}

func (w *labelWalk) ofSelector(e *metricsql.MetricExpr) sets.Set[string] {
	selector := string(e.AppendString(nil))
	series, _, _, err := w.prometheus.Series(context.Background(), []string{selector}, time.Now().Add(-time.Hour), time.Now())
	if err == nil && len(series) == 0 {
		err = fmt.Errorf("there has been no series %s", selector)
	}
	w.err = errors.Join(w.err, err)
	labels := sets.New[string]()
	for _, one := range series {
		for name := range one {
			labels.Insert(string(name))
		}
	}
	for _, filter := range e.LabelFilterss[0] { // PromQL has one list of filters
		if err == nil {
			w.need(labels, []string{filter.Label}, e)
		}
	}
	return labels
}

func (w *labelWalk) ofFunction(e *metricsql.FuncExpr) sets.Set[string] {
	labels := w.labelsOf(e.Args...)
	if e.Name == "histogram_quantile" {
		w.need(labels, []string{model.BucketLabel}, e.Args[1])
		labels.Delete(model.BucketLabel)
	}
	return labels
}

func (w *labelWalk) ofAggregate(e *metricsql.AggrFuncExpr) sets.Set[string] {
	labels := w.labelsOf(e.Args...)
	w.need(labels, e.Modifier.Args, e.Args[len(e.Args)-1])
	switch {
	case e.Name == "topk" || e.Name == "bottomk":
		return labels
	case e.Modifier.Op == "without":
		return labels.Delete(e.Modifier.Args...)
	}
	return sets.New(e.Modifier.Args...)
}

//go:build e2e && linux

package twin

import (
	"os"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/crishim/crishim/test/node"
	"github.com/crishim/crishim/test/programs"
)

// This file has pods of real programs, set up as people do it. HAProxy and nginx
// stand in for a mesh's proxy, rsyslog for fluent-bit and pgbouncer for cloud-sql-proxy.

func realPrograms() []podCase {
	cases := slices.Concat(behindAProxy, withAHelper, askingForDrain, belowALauncher)
	for i := range cases {
		cases[i].programs = true
		cases[i].prepare = func(t *trial) error {
			_, err := programs.AwaitReady(t.Pod)
			return err
		}
	}
	return cases
}

func draining(spec node.PodSpec) node.PodSpec   { return asking("drain", "true", spec) }
func delivering(spec node.PodSpec) node.PodSpec { return asking("deliver-sigterm", "true", spec) }

func hooked(hook *corev1.LifecycleHandler, c node.Container) node.Container {
	c.PreStop = hook
	return c
}

// reporting is a hook that runs a script.
func reporting(script string) *corev1.LifecycleHandler {
	return node.ShellHook("echo hook >$LIFE; " + script + "; echo hook-end >$LIFE")
}

func native(c node.Container) node.Container {
	c.Native = true
	return c
}

// launching is an app that listens, started by a script.
func launching(script string) node.Container {
	return programs.Listening(programs.AppPort, programs.Script("app", script))
}

var behindAProxy = []podCase{
	{
		name: "Node.js, which closes its port and works on, behind HAProxy as istio-proxy", quick: true, rule: "stop-order",
		pod: pod(20, programs.Node("app", 4*second), programs.IstioProxy()), end: serving(web(programs.ProxyPort, 2*second), late(0)),
	},
	{
		name: "the same, where the proxy's drain command fails",
		pod:  pod(20, programs.Node("app", 4*second), programs.HAProxy("istio-proxy")), end: serving(front, late(0)),
	},
	{
		name: "Node.js with a sleep hook, behind HAProxy as istio-proxy",
		pod:  pod(20, hooked(node.SleepHook(3), programs.Node("app", 3*second)), programs.IstioProxy()), end: serving(front, late(2*second)),
	},
	{
		name: "Node.js behind nginx, which the pod orders after it",
		pod:  asking("stop-order", "nginx", pod(20, programs.Node("app", 4*second), programs.StoppedBy("SIGQUIT", programs.Nginx("nginx")))), end: serving(front, late(0)),
	},
	{
		name: "gunicorn with an answer that takes most of the grace, behind HAProxy as istio-proxy",
		pod:  pod(12, programs.Gunicorn("app"), programs.IstioProxy()), end: serving(web(programs.ProxyPort, 9*second), late(0)),
	},
	{
		name: "gunicorn behind nginx, and a late balancer",
		pod:  pod(20, programs.Gunicorn("app"), programs.StoppedBy("SIGQUIT", programs.Nginx("nginx"))), end: serving(front, late(2*second)),
	},
	{
		name: "uvicorn behind nginx as linkerd-proxy",
		pod:  pod(30, programs.Uvicorn("app"), programs.Nginx("linkerd-proxy")), end: serving(front, late(0)),
	},
	{
		name: "a JVM behind HAProxy as kuma-sidecar",
		pod:  pod(45, programs.JVM("app", 4*second), programs.HAProxy("kuma-sidecar")), end: serving(front, late(0)),
	},
	{
		name: "Node.js behind HAProxy as a native istio-proxy with its hook, with drain", rule: "drain",
		pod: draining(pod(20, native(hooked(execs("pilot-agent", "request", "--debug-port=15020", "POST", "drain"), programs.IstioProxy())), programs.Node("app", 2*second))),
		end: serving(front, late(2*second)),
	},
}

// logging writes lines until 2 s after its SIGTERM.
var logging = programs.Shell("app", `trap 'echo term >&3; sleep 2; echo last >>/life/app.log; echo drained >&3; exit' TERM
echo start >&3; while :; do date >>/life/app.log; sleep 0.5 & wait; done`)

func deletedAndShipped(t *trial) error {
	t.afterwards = append(t.afterwards, func(t *trial) error {
		shipped, err := os.ReadFile(t.File("shipped.log"))
		t.fate.Note("its last line is not shipped", !strings.Contains(string(shipped), "last"))
		return err
	})
	return deleted(t)
}

// querying asks its database through pgbouncer for 3 s after its SIGTERM.
var querying = programs.Shell("app", `query() { psql -h 127.0.0.1 -p 6432 -U postgres -c 'select 1' >/dev/null; }
trap 'echo term >&3; for i in 1 2 3 4 5 6; do sleep 0.5; query || echo failed >&3; done; echo drained >&3; exit' TERM
until query; do sleep 1; done; echo start >&3; while :; do sleep 3600 & wait; done`)

// deletedDuringAJob is for Celery and Sidekiq.
func deletedDuringAJob(t *trial) error {
	if err := t.write(programs.Ending, ""); err != nil {
		return err
	}
	return deleted(t)
}

var withAHelper = []podCase{
	{name: "an app that logs to its end, and rsyslog as fluent-bit", quick: true, rule: "stop-order", pod: pod(20, logging, programs.Rsyslog("fluent-bit")), end: deletedAndShipped},
	{
		name: "the same with a hook in which rsyslog flushes for most of the grace", end: deletedAndShipped,
		pod: pod(10, logging, hooked(reporting("sync /life; sleep ${WAIT:-8}"), programs.Rsyslog("fluent-bit"))),
	},
	{
		name: "psql, and pgbouncer as cloud-sql-proxy in front of PostgreSQL", rule: "stop-order", end: deleted,
		pod: pod(30, native(programs.PostgreSQL("db")), querying, programs.PgBouncer("cloud-sql-proxy")),
	},
	{
		name: "Sidekiq, and a Redis that the pod orders after it", end: deletedDuringAJob,
		pod: asking("stop-order", "redis", pod(30, programs.Redis("redis", 6379, ""), programs.Shell("app", "until redis-cli ping; do sleep 1; done; exec "+programs.Sidekiq))),
	},
}

var askingForDrain = []podCase{
	{
		name: "nginx and php-fpm, with drain", rule: "drain",
		pod: draining(pod(16, programs.NginxForPHP("nginx"), programs.PHP("app", "exec %s"))), end: serving(front, late(3*second)),
	},
	{
		name: "nginx, which SIGTERM stops at once, and gunicorn, with drain", rule: "drain",
		pod: draining(pod(20, programs.Nginx("nginx"), programs.Gunicorn("app"))), end: serving(web(programs.ProxyPort, 7*second), late(2*second)),
	},
	{
		name: "nginx with a hook that makes it quit, and uvicorn with a longer sleep, with drain", end: serving(front, late(2*second)),
		pod: draining(pod(20, hooked(node.ShellHook("sleep 3; kill -QUIT $(cat /tmp/nginx.pid); sleep 2"), programs.Nginx("nginx")), hooked(node.SleepHook(6), programs.Uvicorn("app")))),
	},
	{name: "Node.js that needs most of the grace, with drain", pod: draining(pod(12, programs.Node("app", 7*second))), end: serving(direct, late(2*second))},
	{
		name: "HAProxy that serves on until its balancer finds it unhealthy, with drain", end: serving(front, untilUnhealthy),
		pod: draining(pod(12, programs.HAProxyWithGrace("haproxy", 7*second), hooked(node.SleepHook(9), programs.Node("app", 0)))),
	},
	{name: "CoreDNS, with drain", rule: "drain", pod: draining(pod(30, programs.CoreDNS("app"))), end: serving(dns, late(7*second))},
	{name: "Redis with clients that never leave, with drain", rule: "drain", pod: draining(pod(12, programs.Redis("app", 6379, ""))), end: serving(redis, late(3*second))},
	{
		name: "PostgreSQL with a hook that makes a checkpoint, with drain", end: serving(postgres, late(3*second)),
		pod: draining(pod(20, hooked(reporting("psql -h /tmp -U postgres -c checkpoint"), programs.PostgreSQL("app")))),
	},
}

// forkingGunicorn has gunicorn's default workers, which keep no connection alive. Those with threads
// leave a request on an open connection unanswered after any SIGTERM, so they belong behind a proxy.
const forkingGunicorn = "gunicorn --bind :8080 --workers 3 web:wsgi"

var belowALauncher = []podCase{
	{
		name: "Node.js under npm, with drain and deliver-sigterm", quick: true, rule: "drain",
		pod: draining(delivering(pod(12, programs.NpmStart("app", second)))), end: serving(direct, late(3*second)),
	},
	{
		name: "gunicorn under tini and a script", rule: "deliver-sigterm", end: serving(direct, late(0)),
		pod: delivering(pod(20, launching("exec tini -- sh -c '"+forkingGunicorn+"; true'"))),
	},
	{
		name: "gunicorn under a deaf shell, and a late balancer, with drain", rule: "deliver-sigterm", end: serving(direct, late(3*second)),
		pod: draining(delivering(pod(14, launching(forkingGunicorn+"; true")))),
	},
	{
		name: "uvicorn under dumb-init and a script", rule: "deliver-sigterm", end: serving(direct, late(0)),
		pod: delivering(pod(20, launching("exec dumb-init sh -c '"+programs.UvicornCommand+"; true'"))),
	},
	{
		name: "php-fpm under tini and a script, behind nginx", rule: "deliver-sigterm", end: serving(front, late(0)),
		pod: delivering(pod(20, programs.NginxForPHP("nginx"), programs.PHP("app", "exec tini -- sh -c '%s; true'"))),
	},
	{
		name: "Node.js under npm, behind HAProxy as istio-proxy", end: serving(front, late(0)),
		pod: delivering(pod(20, programs.NpmStart("app", 3*second), programs.IstioProxy())),
	},
	{
		name: "Celery under dumb-init and a script", rule: "deliver-sigterm", end: deletedDuringAJob,
		pod: delivering(pod(20, programs.Command("app", "dumb-init", "sh", "-c", programs.Celery+"; true"))),
	},
	{
		name: "Sidekiq under tini and a script", rule: "deliver-sigterm", end: deletedDuringAJob,
		pod: delivering(pod(20, native(programs.Redis("redis", 6379, "")), programs.Command("app", "tini", "--", "sh", "-c", programs.Sidekiq+"; true"))),
	},
	{name: "a worker under supervisord, which needs no help", pod: delivering(pod(20, programs.Supervisord("app", "exec "+programs.Worker))), end: deleted},
	{
		name: "a worker under a deaf shell, which its hook signals", end: deleted,
		pod: delivering(pod(12, hooked(node.ShellHook("sleep 1 && kill -TERM $(cat /tmp/pid)"), programs.Shell("app", programs.Worker+"; true")))),
	},
	{
		name: "a script that traps SIGTERM to let its job finish", end: deletedDuringAJob,
		pod: delivering(pod(20, programs.Command("app", "bash", "-c", `trap 'stop=1' TERM; echo start >&3
until [ "$stop" ]; do node -e 'setInterval(() => fs.existsSync("/life/ending") && setTimeout(process.exit, 3000), 100)' || exit; done; echo drained >&3`))),
	},
	{
		name: "a script with traps for SIGTERM and EXIT, which stops nginx in its own way", end: serving(front, late(0)),
		pod: delivering(pod(20, programs.NginxUnder("nginx", "exec bash -c 'trap \"kill -QUIT \\$!; wait\" TERM EXIT; %s & wait'"), programs.Gunicorn("app"))),
	},
}

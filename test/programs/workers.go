package programs

import (
	"fmt"

	"github.com/crishim/crishim/test/node"
)

// Commands for Shell. Each reports its own start, and node.Drained once its job is done.
const (
	// Worker needs 2 s after SIGTERM, and quits at once on a second one. Its PID is in /tmp/pid.
	Worker = "python3 worker.py 2"
	// Celery and Sidekiq have a job that ends 2 s after the pod's file Ending appears. Sidekiq needs a Redis on 6379.
	Celery  = "celery --app tasks worker --concurrency 1 --without-gossip --without-mingle --without-heartbeat"
	Sidekiq = "sidekiq --require ./jobs.rb --concurrency 1"
)

// Ending is the name of a node.Pod.File.
const Ending = "ending"

// Shell is a container whose PID 1 is "sh -c script".
func Shell(name, script string) node.Container { return Command(name, "sh", "-c", script) }

// Supervisord is a container in which supervisord runs a script.
func Supervisord(name, script string) node.Container {
	const config = `[supervisord]
nodaemon=true
user=root
logfile=/tmp/supervisord.log
pidfile=/tmp/supervisord.pid
[program:worker]
command=sh -c '%s'`
	return Shell(name, File("/tmp/supervisord.conf", fmt.Sprintf(config, script))+"exec supervisord -c /tmp/supervisord.conf")
}

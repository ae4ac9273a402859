package programs

import (
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/crishim/crishim/test/node"
)

// The apps listen on AppPort. Each answers any request, and one for /?sleep=2.5 after so many seconds.
// A proxy listens on ProxyPort, and passes requests on to AppPort.
const (
	AppPort   = 8080
	ProxyPort = 8000
)

// Nginx is a proxy. SIGTERM ends it at once, and SIGQUIT once it has answered. It answers /nginx by itself.
func Nginx(name string) node.Container { return NginxUnder(name, "exec %s") }

// NginxUnder is Nginx, started by a script in which %s stands for its command.
func NginxUnder(name, script string) node.Container {
	return Listening(ProxyPort, Script(name, nginx(script, passTo(fmt.Sprint("127.0.0.1:", AppPort)))))
}

// NginxScript is Nginx's Script, for an app at any address.
func NginxScript(app string) string { return nginx("exec %s", passTo(app)) }

func passTo(app string) string { return "proxy_pass http://" + app + "; proxy_buffering off;" }

// NginxForPHP is Nginx in front of PHP, with the STOPSIGNAL of its official image.
func NginxForPHP(name string) node.Container {
	const pass = "fastcgi_pass 127.0.0.1:9000; include /etc/nginx/fastcgi_params; fastcgi_param SCRIPT_FILENAME /app/index.php;"
	return StoppedBy("SIGQUIT", Listening(ProxyPort, Script(name, nginx("exec %s", pass))))
}

// PHP is php-fpm on port 9000, started by a script in which %s stands for its command.
// It has the STOPSIGNAL of its official image, on which it finishes its requests.
func PHP(name, script string) node.Container {
	const config = `[global]
error_log = /tmp/php.log
process_control_timeout = 20
[www]
listen = 9000
user = nobody
pm = static
pm.max_children = 8`
	command := fmt.Sprintf(script, "php-fpm --nodaemonize -n --fpm-config /tmp/php.conf")
	return StoppedBy("SIGQUIT", Listening(9000, Script(name, File("/tmp/php.conf", config)+command)))
}

func nginx(script, pass string) string {
	const config = `daemon off; user root; pid /tmp/nginx.pid; events {}
http {
  access_log off;
  client_body_temp_path /tmp/body; proxy_temp_path /tmp/proxy; fastcgi_temp_path /tmp/f; uwsgi_temp_path /tmp/u; scgi_temp_path /tmp/s;
  server {
    listen %d;
    location /nginx { return 200 ok; }
    location / { %s }
  }
}`
	command := fmt.Sprintf(script, "nginx -e stderr -c /tmp/nginx.conf")
	return File("/tmp/nginx.conf", fmt.Sprintf(config, ProxyPort, pass)) + command
}

// HAProxyConfig is a line of a Script that writes HAProxy's /tmp/haproxy.cfg.
var HAProxyConfig = File("/tmp/haproxy.cfg", fmt.Sprintf(`global
  maxconn 500
  nbthread 1
  stats socket /tmp/haproxy.sock level admin
defaults
  mode http
  retries 0
  timeout connect 1s
  timeout client 60s
  timeout server 60s
listen front
  bind :%d
  server app 127.0.0.1:%d`, ProxyPort, AppPort))

// HAProxy is a proxy, with the STOPSIGNAL of its official image: on SIGUSR1 it
// stops listening, finishes its requests and exits. It stands in for Envoy.
func HAProxy(name string) node.Container {
	return StoppedBy("SIGUSR1", Listening(ProxyPort, Script(name, HAProxyConfig+"exec haproxy -W -db -f /tmp/haproxy.cfg")))
}

// IstioProxy is HAProxy standing in for Envoy, with a script for Istio's pilot-agent, which notes its arguments in the pod's
// file of that name. Once that has run, HAProxy closes each connection after its next answer, as Envoy does in a drain.
func IstioProxy() node.Container {
	script := HAProxyConfig + "echo '  http-after-response set-header connection close if { var(proc.drains) -m found }' >>/tmp/haproxy.cfg\n" +
		File("/tmp/pilot-agent", `#!/bin/sh
echo "$@" >>/life/pilot-agent
echo 'experimental-mode on; set var proc.drains int(1)' | socat - /tmp/haproxy.sock`) +
		"chmod +x /tmp/pilot-agent; exec haproxy -W -db -f /tmp/haproxy.cfg"
	return Edited(StoppedBy("SIGUSR1", Listening(ProxyPort, Script("istio-proxy", script))), func(c *corev1.Container) {
		c.Env = append(c.Env, corev1.EnvVar{Name: "PATH", Value: "/tmp:/usr/bin:/usr/sbin"})
	})
}

// HAProxyWithGrace is HAProxy that serves on for a time after its signal, while /health fails.
func HAProxyWithGrace(name string, grace time.Duration) node.Container {
	more := File("/tmp/more.cfg", fmt.Sprintf("  monitor-uri /health\n  monitor fail if { stopping }\nglobal\n  grace %d", grace.Milliseconds()))
	return StoppedBy("SIGUSR1", Listening(ProxyPort, Script(name, HAProxyConfig+more+"cat /tmp/more.cfg >>/tmp/haproxy.cfg; exec haproxy -db -f /tmp/haproxy.cfg")))
}

// GunicornCommand starts a master and one worker. On SIGTERM they finish their requests.
const GunicornCommand = "gunicorn --bind :8080 --threads 16 --keep-alive 30 --pid /tmp/pid web:wsgi"

// Gunicorn is an app.
func Gunicorn(name string) node.Container {
	return Listening(AppPort, Script(name, "exec "+GunicornCommand))
}

// UvicornCommand finishes its requests on SIGTERM.
const UvicornCommand = "uvicorn --host 0.0.0.0 --port 8080 --no-access-log --lifespan off web:asgi"

// Uvicorn is an app.
func Uvicorn(name string) node.Container {
	return Listening(AppPort, Script(name, "exec "+UvicornCommand))
}

// Node is an app that reports its life. On SIGTERM it closes its port, finishes its requests, works for drain and exits.
func Node(name string, drain time.Duration) node.Container {
	return Listening(AppPort, Command(name, "node", "server.js", fmt.Sprint(drain.Seconds())))
}

// NpmStart is Node under "npm start".
func NpmStart(name string, drain time.Duration) node.Container {
	return Listening(AppPort, Command(name, "npm", "start", "--", fmt.Sprint(drain.Seconds())))
}

// JVM is an app that reports its life. Its shutdown hook closes its port and takes drain. It has jcmd.
func JVM(name string, drain time.Duration) node.Container {
	return Listening(AppPort, Command(name, "java", "-Xmx64m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "Server.java", fmt.Sprint(drain.Seconds())))
}

// CoreDNS answers every query for an address on port 53, over UDP and TCP, with 192.0.2.1.
func CoreDNS(name string) node.Container {
	const config = `.:53 {
  template IN A {
    answer "{{ .Name }} 0 IN A 192.0.2.1"
  }
}`
	return Listening(53, Script(name, File("/tmp/Corefile", config)+"exec coredns -conf /tmp/Corefile"))
}

// Redis listens on a port, with any further options of redis-server.
func Redis(name string, port int, options string) node.Container {
	return Listening(port, Script(name, fmt.Sprintf("exec redis-server --port %d --dir /tmp --protected-mode no %s", port, options)))
}

// PostgreSQL listens on 5432 and trusts the user postgres. It has the STOPSIGNAL of its official image.
func PostgreSQL(name string) node.Container {
	return StoppedBy("SIGINT", Listening(5432, Script(name, `as="setpriv --reuid nobody --regid nogroup --clear-groups"
$as initdb --no-sync --auth trust --username postgres /tmp/data
echo 'host all all all trust' >>/tmp/data/pg_hba.conf
exec $as postgres -D /tmp/data -h '*' -k /tmp -c fsync=off -c shared_buffers=8MB`)))
}

// PgBouncer listens on 6432, in front of the pod's PostgreSQL. SIGTERM ends it at once, with exit code 1.
func PgBouncer(name string) node.Container {
	const config = `[databases]
postgres = host=127.0.0.1 user=postgres
[pgbouncer]
listen_addr = *
auth_type = any
unix_socket_dir =`
	return Listening(6432, Script(name, File("/tmp/pgbouncer.ini", config)+"exec pgbouncer --user nobody /tmp/pgbouncer.ini"))
}

// Rsyslog ships the lines of /life/app.log to /life/shipped.log, which are node.Pod.File of those names.
// It reads once a second. It stands in for fluent-bit.
func Rsyslog(name string) node.Container {
	const config = `global(workDirectory="/tmp")
module(load="imfile" mode="polling" pollingInterval="1")
input(type="imfile" file="/life/app.log" tag="app")
template(name="line" type="string" string="%msg%\n")
if $syslogtag == "app" then action(type="omfile" file="/life/shipped.log" template="line")`
	return Script(name, File("/tmp/rsyslog.conf", config)+"exec rsyslogd -n -i NONE -f /tmp/rsyslog.conf")
}

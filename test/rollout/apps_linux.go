package rollout

import (
	"github.com/crishim/crishim/test/node"
	"github.com/crishim/crishim/test/programs"
)

// RealApps returns nginx, gunicorn, Node.js under npm and a gRPC server, and makes a
// prepared node ready for them. SIGTERM ends nginx and npm at once, with answers in flight.
func RealApps(n *node.Node) ([]App, error) {
	const behindNginx = "198.51.100.1:8099" // the node, as pods see it
	if _, err := n.Serve("behind-nginx", "env", "LIFE=/dev/null", n.Tools.Bin("server"), "-listen", ":8099"); err != nil {
		return nil, err
	}
	app := func(name string, port int, script string) App {
		return App{Name: name, Port: port, container: programs.Script("app", "flock 3\n"+script)}
	}
	return []App{
		app("nginx", programs.ProxyPort, programs.NginxScript(behindNginx)),
		app("gunicorn", programs.AppPort, "exec "+programs.GunicornCommand),
		app("npm", programs.AppPort, "exec npm start"),
		{Name: "grpc", Port: programs.AppPort, GRPC: true, container: testServer("-grpc")},
	}, programs.Install(n)
}

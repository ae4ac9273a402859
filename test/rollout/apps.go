package rollout

import (
	corev1 "k8s.io/api/core/v1"

	"github.com/crishim/crishim/test/node"
)

// App is the server in a Deployment's pods.
type App struct {
	Name string
	Port int
	GRPC bool
	// container keeps the file $LIFE locked, so that its exit can be timed.
	container node.Container
}

// GoServer is the test server, which finishes its requests on SIGTERM. It needs no more than Prepare.
var GoServer = App{Name: "go", Port: 8080, container: testServer()}

func testServer(args ...string) node.Container {
	return node.Container{Name: "app", Edit: func(c *corev1.Container) { c.Image, c.Command, c.Args = node.Server, []string{"server"}, args }}
}

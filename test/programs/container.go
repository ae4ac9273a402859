// Package programs runs real programs in test pods: Debian's builds, which
// "test/tools/fetch programs" unpacks, and CoreDNS. A container sees them as
// /usr and /etc, and the folder app as /app. Its sh is dash.
//
// Envoy and fluent-bit are in neither source. HAProxy and rsyslog stand in for them.
package programs

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/crishim/crishim/test/node"
)

// hostDir has usr, etc and app, inside the node.
const hostDir = "/run/programs"

// images has the STOPSIGNAL of each image. They differ in nothing else.
var images = map[string]string{
	image(""): "", image("SIGINT"): "SIGINT", image("SIGQUIT"): "SIGQUIT", image("SIGUSR1"): "SIGUSR1",
}

func image(stopSignal string) string { return "localhost/programs:stop" + stopSignal }

// Command is a container whose PID 1 is the command, with $LIFE open as file 3.
// The command must report its start. Those in /app do.
func Command(name string, command ...string) node.Container {
	return shell(name, `exec 3>$LIFE; exec "$@"`, append([]string{"sh"}, command...)...)
}

// Script is a container that reports its start and then runs a script, which
// should end in an exec. It can write to /tmp, /run and /var.
func Script(name, script string) node.Container {
	return shell(name, "exec 3>$LIFE; echo start >&3\n"+script)
}

func shell(name, script string, args ...string) node.Container {
	c := node.Container{Name: name, HostPaths: map[string]string{}, Edit: func(c *corev1.Container) {
		c.Image, c.WorkingDir = image(""), "/app"
		c.Command = slices.Concat([]string{"sh", "-c", script}, args)
	}}
	for _, dir := range []string{"/usr", "/etc", "/app"} {
		c.HostPaths[dir] = hostDir + dir
	}
	return c
}

// Edited adds an edit to those that the container has.
func Edited(c node.Container, edit func(*corev1.Container)) node.Container {
	earlier := c.Edit
	c.Edit = func(container *corev1.Container) {
		if earlier != nil {
			earlier(container)
		}
		edit(container)
	}
	return c
}

// StoppedBy gives the container an image whose STOPSIGNAL is SIGINT, SIGQUIT or SIGUSR1.
func StoppedBy(signal string, c node.Container) node.Container {
	return Edited(c, func(c *corev1.Container) { c.Image = image(signal) })
}

// Listening makes the container ready once it accepts on a TCP port. The probe ends then.
func Listening(port int, c node.Container) node.Container {
	return Edited(c, func(c *corev1.Container) {
		c.StartupProbe = &corev1.Probe{
			ProbeHandler:  corev1.ProbeHandler{TCPSocket: &corev1.TCPSocketAction{Port: intstr.FromInt(port)}},
			PeriodSeconds: 1, FailureThreshold: 180,
		}
	})
}

// File is a line of a Script that writes a file.
func File(path, content string) string {
	return fmt.Sprintf("cat >%s <<'EOF'\n%s\nEOF\n", path, content)
}

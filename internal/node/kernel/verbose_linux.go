package kernel

import (
	"encoding/json"
	"errors"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/proto"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// A decoder's own error may quote what it read.
var errUnreadable = errors.New("the runtime's verbose status cannot be read")

// details is what crishim reads of the JSON in a verbose status.
type details struct {
	PID            int
	RuntimeType    string
	RuntimeOptions struct {
		BinaryName string `json:"binary_name"`
	}
	// A container's.
	Config struct {
		Image struct{ Image string }
	}
	RuntimeSpec struct {
		Annotations struct {
			StopSignal string `json:"org.opencontainers.image.stopSignal"`
		}
	}
	// An image's.
	ImageSpec *struct {
		Config struct{ StopSignal string }
	}
}

type verboseReply interface {
	proto.Message
	GetInfo() map[string]string
}

// decode fills reply, and returns its details.
func decode(encoded []byte, reply verboseReply) (details, error) {
	var d details
	if proto.Unmarshal(encoded, reply) != nil || json.Unmarshal([]byte(reply.GetInfo()["info"]), &d) != nil {
		return d, errUnreadable
	}
	return d, nil
}

// onHostKernel fails for a runtime that gives pods a kernel of their own. The
// process that such a runtime names is its virtual machine.
func (d details) onHostKernel() error {
	runc := strings.HasPrefix(d.RuntimeType, "io.containerd.runc.") || d.RuntimeType == "io.containerd.runtime.v1.linux"
	switch name := d.RuntimeType + " " + d.RuntimeOptions.BinaryName; {
	case strings.Contains(name, "kata"), strings.Contains(name, "krun"):
		return errors.New("the pod runs in a virtual machine, such as Kata's")
	case strings.Contains(name, "runsc"):
		return errors.New("the pod runs under gVisor")
	case !runc && d.RuntimeType != "":
		return errors.New("the pod's runtime is not known to run it on the node's kernel")
	}
	return nil
}

// The real-time signals, as the C library numbers them.
const firstRealtime, lastRealtime = 34, 64

// parseSignal reads a stop signal as images write it ("SIGQUIT", "quit", "3",
// "SIGRTMIN+3") and as CRI does ("SIGNAL_SIGRTMINPLUS3").
func parseSignal(text string) (unix.Signal, error) {
	name := strings.TrimPrefix(strings.TrimPrefix(strings.ToUpper(text), "SIGNAL_"), "SIG")
	name = strings.NewReplacer("PLUS", "+", "MINUS", "-").Replace(name)
	number, err := strconv.Atoi(name)
	if err != nil {
		number = int(unix.SignalNum("SIG" + name))
	}
	for prefix, base := range map[string]int{"RTMIN": firstRealtime, "RTMAX": lastRealtime} {
		if offset, ok := strings.CutPrefix(name, prefix); ok {
			if n, err := strconv.Atoi(offset); err == nil || offset == "" {
				number = base + n
			}
		}
	}
	if number < 1 || number > lastRealtime {
		return 0, errors.New("the container's stop signal is not one that crishim knows")
	}
	return unix.Signal(number), nil
}

// namedSignal returns the stop signal that a container's status names, or "".
func namedSignal(status *cri.ContainerStatus, d details) string {
	if signal := status.GetStopSignal(); signal != 0 {
		return signal.String()
	}
	return d.RuntimeSpec.Annotations.StopSignal
}

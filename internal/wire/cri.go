package wire

import (
	"path"

	"google.golang.org/protobuf/proto"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// The field numbers in this file are those of cri-api's api.proto. The tests
// compare each reader with the generated decoder.

// Encode encodes a request that crishim makes itself. One that cannot be
// encoded, because an ID is not UTF-8, becomes bytes that any runtime refuses:
// an empty request would be a valid one with another meaning.
func Encode(request proto.Message) []byte {
	encoded, err := proto.Marshal(request)
	if err != nil {
		return []byte{0}
	}
	return encoded
}

// ID reads the container or sandbox ID that leads most requests, and the
// replies of RunPodSandbox and CreateContainer.
func ID(encoded []byte) (id string, ok bool) {
	m := message(encoded)
	id = m.text(1)
	return id, id != "" && m.valid()
}

// Verbose reports whether a ContainerStatusRequest asks for debugging detail.
func Verbose(request []byte) bool { return message(request).number(2) != 0 }

// StopTimeout reads the seconds of a StopContainerRequest.
func StopTimeout(request []byte) int64 { return message(request).number(2) }

// WithStopTimeout returns a StopContainerRequest with another timeout and all
// its other fields, known or not.
func WithStopTimeout(request []byte, seconds int64) []byte {
	return message(request).withNumber(2, seconds)
}

// ExecTimeout reads the seconds of an ExecSyncRequest.
func ExecTimeout(request []byte) int64 { return message(request).number(3) }

// ExecCommand reads the command of an ExecSyncRequest. It may hold secrets.
func ExecCommand(request []byte) (command []string) {
	message(request).each(2, func(word message) { command = append(command, string(word)) })
	return command
}

// ExecOutput reads an ExecSyncResponse. The output may hold secrets, and is
// valid only as long as the reply.
func ExecOutput(reply []byte) (stdout, stderr []byte, exitCode int32) {
	m := message(reply)
	return m.child(1), m.child(2), int32(m.number(3))
}

// Sandbox is a PodSandbox, or a PodSandboxConfig, which has no ID.
type Sandbox struct {
	ID, Name, UID, Namespace string
	Labels, Annotations      Map
}

func sandbox(metadata message, labels, annotations Map) Sandbox {
	return Sandbox{
		Name: metadata.text(1), UID: metadata.text(2), Namespace: metadata.text(3),
		Labels: labels, Annotations: annotations,
	}
}

func sandboxConfig(m message) (Sandbox, bool) {
	return sandbox(m.child(1), Map{m, 6}, Map{m, 7}), len(m) > 0 && m.valid()
}

// SandboxToRun reads a RunPodSandboxRequest.
func SandboxToRun(request []byte) (Sandbox, bool) { return sandboxConfig(message(request).child(1)) }

// SandboxOf reads the pod that a PullImageRequest or CreateContainerRequest is for.
func SandboxOf(request []byte) (Sandbox, bool) { return sandboxConfig(message(request).child(3)) }

// ListedSandbox reads one entry of a ListPodSandboxResponse.
func ListedSandbox(entry []byte) Sandbox {
	m := message(entry)
	s := sandbox(m.child(2), Map{m, 5}, Map{m, 6})
	s.ID = m.text(1)
	return s
}

// SandboxIP reads the pod's address from a PodSandboxStatusResponse.
func SandboxIP(reply []byte) string { return message(reply).child(1).child(5).text(1) }

// SandboxReady reads the state in a PodSandboxStatusResponse.
func SandboxReady(reply []byte) bool {
	return cri.PodSandboxState(message(reply).child(1).number(3)) == cri.PodSandboxState_SANDBOX_READY
}

// Container is what a create request, a list entry or a status says of a
// container. Each leaves zero what it does not carry.
type Container struct {
	ID, Sandbox, Name     string
	Attempt               int64
	State                 cri.ContainerState
	StartedAt, FinishedAt int64 // Unix nanoseconds
	MemoryLimit           int64 // bytes
	ExitCode              int32
	Reason, LogPath       string
	Labels, Annotations   Map
}

// FromKubelet reports whether the container has the labels that the kubelet sets.
func (c Container) FromKubelet() bool {
	return c.Labels.Get("io.kubernetes.pod.uid") != "" && c.Labels.Get("io.kubernetes.container.name") != ""
}

// ContainerToCreate reads a CreateContainerRequest.
func ContainerToCreate(request []byte) (Container, bool) {
	m := message(request)
	config := m.child(2)
	return Container{
		Sandbox: m.text(1), Name: config.child(1).text(1), Attempt: config.child(1).number(2),
		LogPath: path.Join(m.child(3).text(3), config.text(11)), MemoryLimit: config.child(15).child(1).number(4),
		Labels: Map{config, 9}, Annotations: Map{config, 10},
	}, m.valid() && config.valid()
}

// ListedContainer reads one entry of a ListContainersResponse.
func ListedContainer(entry []byte) Container {
	m := message(entry)
	return Container{
		ID: m.text(1), Sandbox: m.text(2), Name: m.child(3).text(1), Attempt: m.child(3).number(2),
		State:  cri.ContainerState(m.number(6)),
		Labels: Map{m, 8}, Annotations: Map{m, 9},
	}
}

// Status reads a ContainerStatusResponse.
func Status(reply []byte) (Container, bool) {
	m := message(reply).child(1)
	return Container{
		ID: m.text(1), Name: m.child(2).text(1), Attempt: m.child(2).number(2),
		State: cri.ContainerState(m.number(3)), StartedAt: m.number(5), FinishedAt: m.number(6), ExitCode: int32(m.number(7)),
		Reason: m.text(10), LogPath: m.text(15), MemoryLimit: m.child(16).child(1).number(4),
		Labels: Map{m, 12}, Annotations: Map{m, 13},
	}, len(m) > 0 && m.valid()
}

// Mount is a path in a container, and what is mounted there.
type Mount struct{ ContainerPath, HostPath string }

// StatusMounts reads those of a ContainerStatusResponse.
func StatusMounts(reply []byte) (mounts []Mount) {
	message(reply).child(1).each(14, func(m message) { mounts = append(mounts, Mount{m.text(1), m.text(2)}) })
	return mounts
}

// StatusState reads only the ID and state of a ContainerStatusResponse.
func StatusState(reply []byte) (id []byte, state cri.ContainerState) {
	return InStatus.head(message(reply).child(1))
}

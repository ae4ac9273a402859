package wire

import (
	"bytes"
	"fmt"
	"math"
	"reflect"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

const exited = cri.ContainerState_CONTAINER_EXITED

var (
	labels      = map[string]string{"k": "label", "other": "x"}
	annotations = map[string]string{"k": "annotation"}
	podMeta     = &cri.PodSandboxMetadata{Name: "pod", Uid: "uid", Namespace: "ns"}
	podConfig   = &cri.PodSandboxConfig{Metadata: podMeta, LogDirectory: "/logs", Labels: labels, Annotations: annotations}
	meta        = &cri.ContainerMetadata{Name: "app", Attempt: 2}
	listed      = &cri.Container{Id: "c", PodSandboxId: "s", Metadata: meta, State: exited, Labels: labels, Annotations: annotations}
	status      = &cri.ContainerStatus{
		Id: "c", Metadata: meta, State: exited, FinishedAt: 7, ExitCode: -1, Reason: "Error", LogPath: "/logs/0.log", Labels: labels, Annotations: annotations,
		StartedAt: 6, Resources: &cri.ContainerResources{Linux: resources},
	}
	resources = &cri.LinuxContainerResources{CpuShares: 2, MemoryLimitInBytes: 64}
)

func equal(t *testing.T, got, want any) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}

func valid[T any](value T, ok bool) T {
	if !ok {
		panic("a valid message was refused")
	}
	return value
}

func TestTheReadersOfSandboxes(t *testing.T) {
	for want, got := range map[string][]Sandbox{
		"": {
			valid(SandboxToRun(Encode(&cri.RunPodSandboxRequest{Config: podConfig}))),
			valid(SandboxOf(Encode(&cri.PullImageRequest{SandboxConfig: podConfig}))),
			valid(SandboxOf(Encode(&cri.CreateContainerRequest{SandboxConfig: podConfig}))),
		},
		"s": {ListedSandbox(Encode(&cri.PodSandbox{Id: "s", Metadata: podMeta, Labels: labels, Annotations: annotations}))},
	} {
		for _, s := range got {
			equal(t, []string{s.ID, s.Name, s.UID, s.Namespace, s.Labels.Get("k"), s.Annotations.Get("k"), s.Labels.Get("none")},
				[]string{want, "pod", "uid", "ns", "label", "annotation", ""})
		}
	}
	for state, ready := range map[cri.PodSandboxState]bool{cri.PodSandboxState_SANDBOX_READY: true, cri.PodSandboxState_SANDBOX_NOTREADY: false} {
		equal(t, SandboxReady(Encode(&cri.PodSandboxStatusResponse{Status: &cri.PodSandboxStatus{Id: "s", State: state}})), ready)
	}
	equal(t, SandboxIP(Encode(&cri.PodSandboxStatusResponse{Status: &cri.PodSandboxStatus{Network: &cri.PodSandboxNetworkStatus{Ip: "ip"}}})), "ip")
}

func TestTheReadersOfContainers(t *testing.T) {
	check := func(got, want Container) {
		t.Helper()
		equal(t, got.Labels.Get("k")+got.Annotations.Get("k"), "labelannotation")
		got.Labels, got.Annotations, want.Name, want.Attempt = Map{}, Map{}, "app", 2
		equal(t, got, want)
	}
	check(valid(ContainerToCreate(Encode(&cri.CreateContainerRequest{
		PodSandboxId: "s", SandboxConfig: podConfig, Config: &cri.ContainerConfig{
			Metadata: meta, LogPath: "0.log", Labels: labels, Annotations: annotations, Linux: &cri.LinuxContainerConfig{Resources: resources},
		},
	}))), Container{Sandbox: "s", LogPath: "/logs/0.log", MemoryLimit: 64})
	check(ListedContainer(Encode(listed)), Container{ID: "c", Sandbox: "s", State: exited})
	check(valid(Status(Encode(&cri.ContainerStatusResponse{Status: status}))),
		Container{ID: "c", State: exited, StartedAt: 6, FinishedAt: 7, ExitCode: -1, Reason: "Error", LogPath: "/logs/0.log", MemoryLimit: 64})

	exec := Encode(&cri.ExecSyncRequest{ContainerId: "c", Cmd: []string{"a", ""}, Timeout: 3})
	equal(t, []any{valid(ID(exec)), ExecCommand(exec), ExecTimeout(exec)}, []any{"c", []string{"a", ""}, int64(3)})
	stdout, stderr, code := ExecOutput(Encode(&cri.ExecSyncResponse{Stdout: []byte("out"), Stderr: []byte("err"), ExitCode: 3}))
	equal(t, []any{string(stdout), string(stderr), code}, []any{"out", "err", int32(3)})
	equal(t, Verbose(Encode(&cri.ContainerStatusRequest{Verbose: true})), true)
}

func TestAValueThatIsNotUTF8IsNoObstacle(t *testing.T) {
	request := Encode(&cri.CreateContainerRequest{Config: &cri.ContainerConfig{Metadata: meta, Command: []string{"??"}}})
	equal(t, valid(ContainerToCreate(bytes.Replace(request, []byte("??"), []byte("\xff\xfe"), 1))).Name, "app")
}

func frames(data []byte, size int) (split mem.BufferSlice) {
	for frame := range slices.Chunk(data, size) {
		split = append(split, mem.SliceBuffer(frame), mem.SliceBuffer(nil))
	}
	return split
}

func states(layout Layout, reply mem.BufferSlice) (found []string, whole bool) {
	whole = layout.States(reply, func(id []byte, state cri.ContainerState) { found = append(found, fmt.Sprint(string(id), int32(state))) })
	return found, whole
}

func TestStatesAreFoundHoweverAReplyIsFramed(t *testing.T) {
	for layout, reply := range map[Layout]proto.Message{
		InList:          &cri.ListContainersResponse{Containers: []*cri.Container{listed}},
		InStatus:        &cri.ContainerStatusResponse{Status: status, Info: labels},
		InSandboxStatus: &cri.PodSandboxStatusResponse{Status: &cri.PodSandboxStatus{Id: "s"}, ContainersStatuses: []*cri.ContainerStatus{status}, Timestamp: 1 << 60},
	} {
		data := bytes.Repeat(Encode(reply), 2)
		for size := 1; size <= len(data); size++ {
			equal(t, valid(states(layout, frames(data, size))), []string{"c2", "c2"})
			if _, whole := states(layout, frames(data[:len(data)-1], size)); whole {
				t.Errorf("a cut reply in frames of %d counts as whole", size)
			}
		}
	}
}

func TestScanningAListDoesNotAllocateForEachEntry(t *testing.T) {
	entry := &cri.Container{Id: "c", State: exited, ImageRef: strings.Repeat("x", 900)}
	reply := frames(Encode(&cri.ListContainersResponse{Containers: slices.Repeat([]*cri.Container{entry}, 3300)}), 16<<10)
	if allocs := testing.AllocsPerRun(3, func() { InList.States(reply, func([]byte, cri.ContainerState) {}) }); allocs > 10 {
		t.Errorf("%v allocations", allocs)
	}
}

// FuzzStop compares the readers and the rewriter with the generated decoder.
func FuzzStop(f *testing.F) {
	stop := Encode(&cri.StopContainerRequest{ContainerId: "c", Timeout: -1})
	f.Add(stop, int64(math.MaxInt64))
	f.Add(protowire.AppendString(protowire.AppendTag(slices.Concat(stop, stop), 99, protowire.BytesType), "new"), int64(0))
	f.Fuzz(func(t *testing.T, request []byte, timeout int64) {
		id, _ := ID(request)
		var want, got cri.StopContainerRequest
		if rewritten := WithStopTimeout(request, timeout); proto.Unmarshal(request, &want) == nil {
			equal(t, []any{id, StopTimeout(request)}, []any{want.GetContainerId(), want.GetTimeout()})
			if want.Timeout = timeout; proto.Unmarshal(rewritten, &got) != nil || !proto.Equal(&got, &want) {
				t.Errorf("rewritten as %v, want %v", &got, &want)
			}
		}
	})
}

// FuzzList feeds every reader any bytes, and compares a list with what the generated decoder makes of it.
func FuzzList(f *testing.F) {
	f.Add(Encode(&cri.ListContainersResponse{Containers: []*cri.Container{listed, {Id: "created"}, {}}}), uint8(6))
	f.Add(Encode(&cri.ContainerStatusResponse{Status: status}), uint8(0))
	f.Fuzz(func(t *testing.T, data []byte, frame uint8) {
		Status(data)
		ContainerToCreate(data)
		SandboxToRun(data)
		ListedSandbox(data).Labels.Get("k")
		ExecCommand(data)
		states(InList, frames(data, int(frame)+1))

		var list cri.ListContainersResponse
		if (proto.UnmarshalOptions{DiscardUnknown: true}).Unmarshal(data, &list) != nil {
			return
		}
		var want, wantLabels, gotLabels []string
		for _, c := range list.GetContainers() {
			want, wantLabels = append(want, fmt.Sprint(c.GetId(), int32(c.GetState()))), append(wantLabels, c.GetLabels()["k"])
		}
		reply := frames(Encode(&list), int(frame)+1) // as a runtime sends it, with no field twice
		Entries(reply, func(entry []byte) { gotLabels = append(gotLabels, ListedContainer(entry).Labels.Get("k")) })
		equal(t, valid(states(InList, reply)), want)
		equal(t, gotLabels, wantLabels)
	})
}

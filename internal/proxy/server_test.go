package proxy

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

func TestEveryMethodPassesBytesThatAreNotProtobuf(t *testing.T) {
	c := start(t, echo, Options{})
	methods := []string{unknown, "/runtime.v1.NewService/Call"}
	for method := range c.server.routes {
		methods = append(methods, method)
	}
	for _, method := range methods {
		for _, body := range []string{"", "\xff\xff\xff\x00"} {
			if reply := c.call(t.Context(), method, body); reply.Err != nil || string(reply.Bytes()) != body {
				t.Errorf("%s: %q, %v", method, reply.Bytes(), reply.Err)
			}
		}
	}
}

func TestMetadataAndErrorsPass(t *testing.T) {
	detailed, err := status.New(codes.FailedPrecondition, "100% \"naïve\"\n").WithDetails(&cri.ImageSpec{Image: "detail"})
	must(t, err)
	bothWaysThrough(t, func(t *testing.T, method string) {
		for _, want := range []*status.Status{nil, detailed} {
			c := start(t, func(s grpc.ServerStream) error {
				md, _ := metadata.FromIncomingContext(s.Context())
				s.SetTrailer(metadata.MD{"last": md["trace"]})
				if err := s.SetHeader(metadata.MD{"first-bin": md["key-bin"]}); err != nil || want != nil {
					return cmp.Or(err, want.Err())
				}
				return echo(s)
			}, Options{})
			reply := c.call(metadata.AppendToOutgoingContext(t.Context(), "trace", "a", "trace", "b", "key-bin", "\x00\xff"), method, "")
			if !slices.Equal(reply.Header["first-bin"], []string{"\x00\xff"}) || !slices.Equal(reply.Trailer["last"], []string{"a", "b"}) {
				t.Errorf("header %q, trailer %q", reply.Header, reply.Trailer)
			}
			if got := status.Convert(reply.Err); !proto.Equal(got.Proto(), want.Proto()) {
				t.Errorf("status %v, want %v", got, want)
			}
			if details := reply.Trailer["grpc-status-details-bin"]; len(details) > 1 {
				t.Errorf("the details came %d times", len(details))
			}
		}
	})
}

func TestTheDeadlineAndCancellationPass(t *testing.T) {
	bothWaysThrough(t, func(t *testing.T, method string) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		seen := make(chan time.Time)
		c := start(t, func(s grpc.ServerStream) error {
			deadline, _ := s.Context().Deadline()
			cancel()
			<-s.Context().Done()
			seen <- deadline
			return nil
		}, Options{})
		reply := c.call(ctx, method, "")
		want, _ := ctx.Deadline()
		if got := <-seen; status.Code(reply.Err) != codes.Canceled || got.Sub(want).Abs() > time.Minute {
			t.Errorf("%v, with a deadline %v off", reply.Err, got.Sub(want))
		}
	})
}

func TestAStreamPassesBothWaysWithItsEnd(t *testing.T) {
	c := start(t, func(s grpc.ServerStream) error {
		for open := true; open; {
			open = echo(s) == nil
		}
		return status.Error(codes.DataLoss, "the end")
	}, Options{})
	s, err := c.NewStream(t.Context(), bothWays, cri.RuntimeService_GetContainerEvents_FullMethodName)
	must(t, err)
	for _, body := range []string{"one", "", "three"} {
		must(t, send(s, body))
		if got, err := receive(s); got != body || err != nil {
			t.Fatalf("%q, %v; want %q", got, err, body)
		}
	}
	must(t, s.CloseSend())
	if _, err := receive(s); errors.Is(err, io.EOF) || status.Convert(err).Message() != "the end" {
		t.Errorf("it ended with %v", err)
	}
}

func TestOtherServicesNeverReachTheRuntime(t *testing.T) {
	c := start(t, echo, Options{})
	for _, method := range []string{"/containerd.services.tasks.v1.Tasks/Kill", "/runtime.v1alpha2.RuntimeService/Version", "/runtime.v10/Call"} {
		if err := c.call(t.Context(), method, "").Err; status.Code(err) != codes.Unimplemented {
			t.Errorf("%s: %v", method, err)
		}
	}
}

func TestImagesGoToTheirOwnEndpoint(t *testing.T) {
	images := socket(t)
	stub(func(s grpc.ServerStream) error { return send(s, "images") }).serve(t, images)
	c := start(t, echo, Options{Image: dial(t, images)})
	for method, want := range map[string]string{known: "", cri.ImageService_ListImages_FullMethodName: "images", "/runtime.v1.ImageService/New": "images"} {
		if got := c.call(t.Context(), method, "").Bytes(); string(got) != want {
			t.Errorf("%s: %q", method, got)
		}
	}
}

func TestTheLargestMessagePassesAndALargerIsRefused(t *testing.T) {
	tooLarge := strings.Repeat("x", MaxMessage+1)
	bothWaysThrough(t, func(t *testing.T, method string) {
		c := start(t, echo, Options{})
		if reply := c.call(t.Context(), method, tooLarge[1:]); reply.Err != nil || reply.Body.Len() != MaxMessage {
			t.Errorf("%d bytes, %v", reply.Body.Len(), reply.Err)
		}
		generous := start(t, func(s grpc.ServerStream) error { return send(s, tooLarge) }, Options{})
		for _, err := range []error{c.call(t.Context(), method, tooLarge).Err, generous.call(t.Context(), method, "").Err} {
			if status.Code(err) != codes.ResourceExhausted || !strings.Contains(err.Error(), "larger than max") {
				t.Errorf("refused with %v", err)
			}
		}
		must(t, c.call(t.Context(), method, "").Err)
	})
}

func TestTheRuntimeMayComeLateAndGoAway(t *testing.T) {
	c := start(t, nil, Options{})
	for range 2 {
		if err := c.call(t.Context(), known, "").Err; status.Code(err) != codes.Unavailable {
			t.Fatalf("without a runtime: %v", err)
		}
		stop := stub(echo).serve(t, c.runtime)
		for c.call(t.Context(), known, "").Err != nil {
			time.Sleep(10 * time.Millisecond)
		}
		stop()
	}
}

func TestCallsAreCountedUnderBoundedNames(t *testing.T) {
	names := make(chan string, 2)
	c := start(t, echo, Options{Finished: func(method string, _ codes.Code, _ time.Duration) { names <- method }})
	for method, want := range map[string]string{known: "Status", unknown: "other"} {
		must(t, c.call(t.Context(), method, "").Err)
		if got := <-names; got != want {
			t.Errorf("%s counts as %s", method, got)
		}
	}
	if peers := c.server.Peers(); len(peers) != 1 || peers[0].Answered != 2 || (peers[0].PID != 0 && peers[0].PID != os.Getpid()) {
		t.Errorf("peers: %+v", peers)
	}
}

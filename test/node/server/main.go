// Command server is the workload of the tests that send requests. It ends as a
// well-made server does: on its stop signal it stops listening, finishes the
// requests that it has, and exits. It reports its life to the file $LIFE, which it
// keeps locked. It answers /?sleep=2.5 after so many seconds.
package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
)

var (
	listen  = flag.String("listen", ":8080", "the address to serve")
	forward = flag.String("forward", "", "pass requests on to this address, as a mesh proxy does")
	call    = flag.String("call", "", "URLs, with commas between them, to request five times a second")
	drain   = flag.Duration("drain", 0, "how long to work on after the stop signal")
	useGRPC = flag.Bool("grpc", false, "serve gRPC's health service, with grpc-go")
	stop    = flag.Int("signal", int(syscall.SIGTERM), "the stop signal")
)

func main() {
	flag.Parse()
	life, err := os.OpenFile(os.Getenv("LIFE"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		log.Fatal(err)
	}
	_ = syscall.Flock(int(life.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
	listener, err := net.Listen("tcp", *listen)
	if err != nil {
		log.Fatal(err)
	}
	serve := serveHTTP
	if *useGRPC {
		serve = serveGRPC
	}
	shutDown := serve(listener)
	for target := range strings.SplitSeq(*call, ",") {
		if target != "" {
			go keepCalling(target)
		}
	}

	signals := make(chan os.Signal, 8)
	signal.Notify(signals, syscall.Signal(*stop))
	fmt.Fprintln(life, "start")
	<-signals
	fmt.Fprintln(life, "term")
	go func() {
		for range signals {
			fmt.Fprintln(life, "term")
		}
	}()
	shutDown()
	time.Sleep(*drain)
	fmt.Fprintln(life, "drained")
}

func serveHTTP(listener net.Listener) (shutDown func()) {
	server := &http.Server{Handler: http.HandlerFunc(answer), Protocols: new(http.Protocols)}
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetUnencryptedHTTP2(true)
	if *forward != "" {
		server.Handler = httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: *forward})
	}
	go server.Serve(listener) //nolint:errcheck // it ends with Shutdown
	return func() { _ = server.Shutdown(context.Background()) }
}

// serveGRPC takes the seconds to sleep from a call's metadata.
func serveGRPC(listener net.Listener) (shutDown func()) {
	server := grpc.NewServer(grpc.UnaryInterceptor(func(ctx context.Context, request any, _ *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
		for _, seconds := range metadata.ValueFromIncomingContext(ctx, "sleep") {
			sleep(seconds)
		}
		return handle(ctx, request)
	}))
	grpc_health_v1.RegisterHealthServer(server, health.NewServer())
	go server.Serve(listener) //nolint:errcheck // it ends with GracefulStop
	return server.GracefulStop
}

func sleep(seconds string) {
	d, _ := time.ParseDuration(seconds + "s")
	time.Sleep(d)
}

// answer also passes a gRPC probe.
func answer(w http.ResponseWriter, r *http.Request) {
	if !strings.HasPrefix(r.Header.Get("Content-Type"), "application/grpc") {
		sleep(r.URL.Query().Get("sleep"))
		fmt.Fprintln(w, "ok")
		return
	}
	const serving = "\x00\x00\x00\x00\x02\x08\x01" // a framed HealthCheckResponse
	_, _ = io.Copy(io.Discard, r.Body)
	w.Header().Set("Content-Type", "application/grpc")
	w.Header().Set(http.TrailerPrefix+"Grpc-Status", "0")
	_, _ = io.WriteString(w, serving)
}

// keepCalling uses a new connection and a kept-alive one in turn.
func keepCalling(target string) {
	clients := []http.Client{{Transport: &http.Transport{}}, {Transport: &http.Transport{DisableKeepAlives: true}}}
	for i := 0; ; i++ {
		if reply, err := clients[i%2].Get(target); err == nil {
			_, _ = io.Copy(io.Discard, reply.Body)
			_ = reply.Body.Close()
		}
		time.Sleep(200 * time.Millisecond)
	}
}

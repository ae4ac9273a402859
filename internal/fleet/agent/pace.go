package agent

import (
	"context"
	"hash/crc32"
	"math/rand/v2"
	"net/http"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/crishim/crishim/internal/fleet"
)

// The fleet's writes are bounded in two ways. The agents share sharedRate evenly: each has
// a turn for one write at a fixed interval. In a large fleet that is too slow for a node
// that is drained, so one agent at a time may hold the Lease, and write at leaseRate.
const (
	sharedRate = 20 // writes a second
	leaseRate  = 10
	leasePace  = time.Second / leaseRate
	maxLease   = 10 * time.Second

	// turnLasts is how long the reads before a write may take.
	turnLasts = 250 * time.Millisecond
	// assumedFleet is its size until the DaemonSet has been read.
	assumedFleet = 1000
	recountAfter = 5 * time.Minute
	// sweptAnnotation, on the Lease, says when an agent last began a sweep.
	sweptAnnotation = "crishim.io/swept"
)

// pace says when an agent may write.
type pace struct {
	*Options
	agents    int
	recountAt time.Time
	// turnBegan is when the reads for the next write began. It is zero while the Lease is held.
	turnBegan time.Time
	// missed says that a turn was missed since the last write.
	missed bool
}

// missesTurn reports whether a write must wait for another turn, because its reads were slow. After a
// stall of the API server, all that had waited would write at once. No write waits twice.
func (p *pace) missesTurn() bool {
	if p.missed || p.turnBegan.IsZero() {
		return false
	}
	p.missed = time.Since(p.turnBegan) > turnLasts
	return p.missed
}

// recount reads the size of the fleet, if it is time to.
func (p *pace) recount(ctx context.Context) error {
	if time.Now().Before(p.recountAt) {
		return nil
	}
	var set struct {
		Status struct{ DesiredNumberScheduled int }
	}
	if err := fleet.Send(ctx, p.Client.At(http.MethodGet, "apps/v1", p.Namespace, "daemonsets").Name(p.DaemonSet), nil, &set); err != nil {
		return err
	}
	p.agents, p.recountAt = set.Status.DesiredNumberScheduled, time.Now().Add(recountAfter)
	return nil
}

func (p *pace) interval() time.Duration {
	return max(time.Duration(p.agents)*time.Second/sharedRate, leasePace)
}

// untilTurn spreads the agents' turns over the interval by their nodes' names.
func (p *pace) untilTurn(now time.Time) time.Duration {
	interval := p.interval()
	phase := time.Duration(crc32.ChecksumIEEE([]byte(p.Node))) * time.Millisecond
	return interval - (time.Duration(now.UnixNano())+phase)%interval
}

// untilTry is how long to wait before trying for the Lease out of turn, so that a whole fleet does not try at once.
func (p *pace) untilTry() time.Duration { return rand.N(p.interval() / 5) } //nolint:gosec // jitter

// leaseHelps reports whether holding the Lease is much faster than taking turns.
func (p *pace) leaseHelps() bool { return p.interval() > 5*leasePace }

type lease struct{ coordinationv1.Lease }

func (p *pace) readLease(ctx context.Context) (*lease, error) {
	l := &lease{coordinationv1.Lease{
		TypeMeta:   metav1.TypeMeta{APIVersion: "coordination.k8s.io/v1", Kind: "Lease"},
		ObjectMeta: metav1.ObjectMeta{Name: p.DaemonSet + "-writes"},
	}}
	err := fleet.Send(ctx, p.Client.At(http.MethodGet, l.APIVersion, p.Namespace, "leases").Name(l.Name), nil, l)
	if apierrors.IsNotFound(err) {
		err = nil
	}
	return l, err
}

// free also holds for a Lease that a node with a wrong clock took far in the future.
func (l *lease) free(now time.Time) bool {
	if l.Spec.RenewTime == nil || l.Spec.LeaseDurationSeconds == nil {
		return true
	}
	left := l.Spec.RenewTime.Add(time.Duration(*l.Spec.LeaseDurationSeconds) * time.Second).Sub(now)
	return left <= 0 || left > 2*maxLease
}

func (l *lease) sinceSweep(now time.Time) time.Duration {
	swept, _ := time.Parse(time.RFC3339, l.Annotations[sweptAnnotation])
	return now.Sub(swept).Abs()
}

// take holds the Lease for long enough to make some writes. It ends by itself, which saves a write.
func (p *pace) take(ctx context.Context, l *lease, writes int, sweeps bool) (until time.Time, err error) {
	now, length := time.Now(), min(time.Duration(writes/leaseRate+1)*time.Second, maxLease)
	l.Spec = coordinationv1.LeaseSpec{HolderIdentity: new(p.Node), RenewTime: new(metav1.NewMicroTime(now)), LeaseDurationSeconds: new(int32(length.Seconds()))}
	if sweeps {
		metav1.SetMetaDataAnnotation(&l.ObjectMeta, sweptAnnotation, now.UTC().Format(time.RFC3339))
	}
	request := p.Client.At(http.MethodPost, l.APIVersion, p.Namespace, "leases")
	if l.ResourceVersion != "" {
		request = p.Client.At(http.MethodPut, l.APIVersion, p.Namespace, "leases").Name(l.Name)
	}
	return now.Add(length), fleet.Send(ctx, request, l, l)
}

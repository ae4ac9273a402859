package watch

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
)

// Each try at a closed port that no probe accounts for is reported as a lost request.
func TestAGRPCProbeAccountsForEachOfItsTries(t *testing.T) {
	for timeout, want := range map[int32]int{1: 1, 2: 2, 3: 3, 5: 4, 3600: 9} {
		probe := &corev1.Probe{PeriodSeconds: 10, TimeoutSeconds: timeout, ProbeHandler: corev1.ProbeHandler{GRPC: &corev1.GRPCAction{Port: 8080}}}
		if got := readinessProbe(&corev1.Container{ReadinessProbe: probe}); len(got) != want {
			t.Errorf("with a timeout of %d s: got %v, want %d", timeout, got, want)
		}
	}
}

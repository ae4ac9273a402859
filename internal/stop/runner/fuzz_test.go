package runner

import (
	"os"
	"testing"
	"time"

	"github.com/crishim/crishim/internal/config"
	"github.com/crishim/crishim/internal/stop/machine"
)

// FuzzSavedDeadlines restores any file, and runs what it gives. No file may
// make a machine panic, spin or send a timeout that a runtime would misread.
func FuzzSavedDeadlines(f *testing.F) {
	released, err := os.ReadFile("testdata/deadlines-v1.json")
	if err != nil {
		f.Fatal(err)
	}
	f.Add(released, uint32(3605))
	f.Add([]byte(`{"version":1,"boot":"boot","pods":[{"deleted":9223372036854775807,"graceSeconds":-1,"native":["a"],"containers":[{"name":"a"},{}]}]}`), uint32(0))
	boot := time.Now()
	f.Fuzz(func(t *testing.T, file []byte, secondsUp uint32) {
		var saved deadlinesFormat
		if decodeState(file, deadlinesVersion, &saved) != nil {
			return
		}
		for _, p := range saved.Pods {
			facts := machine.Facts{Now: boot.Add(time.Duration(secondsUp) * time.Second), Rules: machine.Select(func(string) bool { return true })}
			restored, pod := p.Restore(facts.Now, boot)
			facts.Pod = pod
			facts.Settings, _ = machine.SettingsFor(pod, config.Default())
			for i := 0; i < 20 && !facts.Now.IsZero(); i++ {
				outcome := restored.Step(facts, machine.Tick{})
				for _, action := range outcome.Actions {
					if signal, ok := action.(machine.Signal); ok && time.Duration(signal.Timeout)*time.Second < 0 {
						t.Errorf("sent %+v", signal)
					}
				}
				if !outcome.Wake.IsZero() && !outcome.Wake.After(facts.Now) {
					t.Errorf("at %v it asks to wake at %v", facts.Now, outcome.Wake)
				}
				restored.Describe(facts)
				restored.Save(pod, boot)
				facts.Now = outcome.Wake
			}
		}
	})
}

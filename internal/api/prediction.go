package api

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// ReserveAnnotation sets the time that a held container is left.
const ReserveAnnotation = "crishim.io/reserve"

// Verdict is what enforcing would do.
type Verdict string

// The verdicts.
const (
	WouldGain    Verdict = "would-gain"
	NoChange     Verdict = "no-change"
	WouldBeWorse Verdict = "would-be-worse"
	OptedOut     Verdict = "opted-out" // it would be worse, but has the annotation that prevents that
	Enforced     Verdict = "enforced"  // it was, so there is nothing to predict
	NoVerdict    Verdict = "unknown"
)

// Verdicts lists them, the gravest first.
var Verdicts = []Verdict{WouldBeWorse, OptedOut, WouldGain, Enforced, NoChange, NoVerdict}

// Prediction is what enforcing would have done to one observed ending.
type Prediction struct {
	Verdict Verdict `json:"verdict"`
	Reason  string  `json:"reason"`
	// Reserves has the seconds that would save each container that a hold would get killed.
	Reserves map[string]int64 `json:"reserves,omitempty"`
	// PodReserves has the seconds that the pod's annotation had, beside Reserves. Advice keeps the other containers'.
	PodReserves map[string]float64 `json:"podReserves,omitempty"`
	// CutShort says that an earlier deadline would kill a container, which no reserve prevents.
	CutShort bool `json:"cutShort,omitempty"`
	// Terms is a hash of the mode, the grace, the order and the reserves. It is empty if more than those decided a harm.
	Terms string `json:"terms,omitempty"`
}

// AlreadyEnforced is the prediction for a pod on which no rule only observes.
func AlreadyEnforced() Prediction {
	return Prediction{Verdict: Enforced, Reason: "crishim enforces its rules for this pod"}
}

// SafeWith returns the annotations under which enforcing does no harm.
func (p Prediction) SafeWith() map[string]string {
	if p.Verdict == OptedOut {
		return nil
	}
	if p.CutShort {
		return map[string]string{"crishim.io/mode": "observe"}
	}
	if len(p.Reserves) == 0 {
		return nil
	}
	return map[string]string{ReserveAnnotation: ReserveList(p.PodReserves, p.Reserves)}
}

// ReserveList is the value of ReserveAnnotation for a pod that has some reserves, and is advised others.
func ReserveList(has map[string]float64, advised map[string]int64) string {
	all := map[string]float64{}
	maps.Copy(all, has)
	for name, seconds := range advised {
		all[name] = float64(seconds)
	}
	var items []string
	for _, name := range slices.Sorted(maps.Keys(all)) {
		items = append(items, name+"="+strconv.FormatFloat(all[name], 'f', -1, 64)+"s")
	}
	return strings.Join(items, ", ")
}

// Advice is Remedy, with SafeWith as its patch.
func (p Prediction) Advice() Advice {
	advice := Advice{Text: p.Remedy()}
	if annotations := p.SafeWith(); annotations != nil {
		advice.Patch, _ = json.Marshal(map[string]any{"metadata": map[string]any{"annotations": annotations}})
	}
	return advice
}

// Remedy is SafeWith in words.
func (p Prediction) Remedy() string {
	if p.Verdict == OptedOut {
		return "Keep the annotation crishim.io/mode, which prevents that"
	}
	for key, value := range p.SafeWith() {
		remedy := fmt.Sprintf("It is safe with the annotation %s: %q", key, value)
		if key == ReserveAnnotation {
			remedy += ", beside any other containers that this annotation names already"
		}
		return remedy
	}
	return ""
}

// Given returns the prediction for a pod that has opted out, or has not. That is the one remedy for being cut short.
func (p Prediction) Given(optedOut bool) Prediction {
	if p.CutShort && optedOut {
		p.Verdict = OptedOut
	} else if p.CutShort {
		p.Verdict = WouldBeWorse
	}
	return p
}

// Words is the verdict for a person.
func (v Verdict) Words() string { return strings.ReplaceAll(string(v), "-", " ") }

package fleet

import (
	"slices"
	"strings"
	"time"

	"golang.org/x/text/cases"
	"golang.org/x/text/language"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/crishim/crishim/internal/api"
	"github.com/crishim/crishim/internal/display"
)

// maxMessage leaves room for the last sentence in the 1,024 bytes that an Event may have.
const maxMessage = 600

// Notice is an Event that is yet to be posted. Its name is the same at each try, so it is posted once.
type Notice struct {
	Name      string    `json:"name"`
	Namespace string    `json:"namespace"`
	Pod       string    `json:"pod"`
	UID       string    `json:"uid"`
	Workload  string    `json:"workload,omitempty"`
	Reason    string    `json:"reason"`
	Message   string    `json:"message"`
	At        time.Time `json:"at"`
}

// NoticeOf words an ending's Event, on some of its problems, of which the gravest is first.
func NoticeOf(e api.Ending, problems []api.Finding) Notice {
	lead := problems[0]
	n := Notice{
		Name: api.ValidName(e.Pod) + "." + api.Hash(e.UID, lead.Kind, lead.At.Unix()), Namespace: e.Namespace, Pod: e.Pod, UID: e.UID, Workload: e.Workload,
		Reason: strings.ReplaceAll(cases.Title(language.English).String(lead.Kind), "-", ""), At: lead.At,
	}
	switch {
	case lead.IsHarm():
		n.Name, n.Reason = api.HarmEventName(e.Pod, e.UID), "KilledAfterHold"
	case e.Over:
		n.Name = api.ValidName(e.Pod) + "." + api.Hash(e.UID, e.OverAt.Unix())
	}
	var sentences []string
	if e.Ended && !slices.ContainsFunc(problems, func(f api.Finding) bool { return f.Text == e.Cause.Text }) {
		sentences = append(sentences, e.Cause.Text)
	}
	for _, f := range problems {
		sentences = append(sentences, f.Text)
	}
	if n.Message = display.Text(strings.Join(sentences, ". ")) + "."; len(n.Message) > maxMessage {
		n.Message = strings.ToValidUTF8(n.Message[:maxMessage], "") + "…"
	}
	n.Message += api.SeeExplain(display.Text(e.Name()))
	return n
}

func (n Notice) event(node string) *corev1.Event {
	at := metav1.NewTime(n.At)
	return &corev1.Event{
		TypeMeta:       metav1.TypeMeta{APIVersion: "v1", Kind: "Event"},
		ObjectMeta:     metav1.ObjectMeta{Namespace: n.Namespace, Name: n.Name},
		InvolvedObject: corev1.ObjectReference{APIVersion: "v1", Kind: "Pod", Namespace: n.Namespace, Name: n.Pod, UID: types.UID(n.UID)},
		Type:           corev1.EventTypeWarning, Reason: n.Reason, Message: n.Message,
		Source:         corev1.EventSource{Component: "crishim", Host: node},
		FirstTimestamp: at, LastTimestamp: at, Count: 1,
	}
}

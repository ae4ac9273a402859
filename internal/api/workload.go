package api

// Workload is how the pods of one controller have ended.
type Workload struct {
	Namespace string `json:"namespace"`
	Name      string `json:"workload"`
	// Shutdowns counts the pods that were stopped. GraceSeconds is their median grace.
	Shutdowns      int     `json:"shutdowns"`
	MedianSeconds  float64 `json:"medianSeconds"`
	LongestSeconds float64 `json:"longestSeconds"`
	GraceSeconds   float64 `json:"graceSeconds"`
	// These count shutdowns: with a SIGKILL, with a sidecar gone before the app,
	// and in which a rule that only observes would have acted.
	Killed       int `json:"killed"`
	SidecarFirst int `json:"sidecarFirst"`
	WouldChange  int `json:"wouldChange"`

	// Overran counts the shutdowns that ran past their grace, and LongestOverrunSeconds is by how much at most.
	Overran               int     `json:"overran"`
	LongestOverrunSeconds float64 `json:"longestOverrunSeconds"`

	// LateRequests is the least number that were refused or cut.
	LateRequests int64 `json:"lateRequests"`
	Restarts     int   `json:"restarts"`
	Stuck        int   `json:"stuck"`
	// WaitedSeconds is the time that shutdowns spent between a SIGTERM and the SIGKILL that followed.
	WaitedSeconds float64 `json:"waitedSeconds"`
	// Causes counts its pods by why they ended, or else by why a container last died.
	Causes map[CauseCode]int `json:"causes"`

	// Verdict is what enforcing would do to its pods as they are now.
	Verdict       Verdict           `json:"verdict"`
	VerdictReason string            `json:"verdictReason"`
	SafeWith      map[string]string `json:"safeWith,omitempty"`
	// Findings are those that still stand, and Advice has the ones that come with advice, as sentences.
	Findings []Finding `json:"findings"`
	Advice   []string  `json:"advice"`
}

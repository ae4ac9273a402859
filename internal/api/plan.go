package api

// Plan is how the pods of some manifests would be stopped, and what is wrong with those manifests.
type Plan struct {
	Workloads []PlannedWorkload `json:"workloads"`
	Problems  []Problem         `json:"problems"`
}

// Place is a line of a manifest. Source is the template that Helm made that part from, if it did.
type Place struct {
	File   string `json:"file"`
	Line   int    `json:"line,omitempty"`
	Source string `json:"source,omitempty"`
}

// PlannedWorkload is how one of a workload's pods ends when it is deleted. Its times count from the delete.
type PlannedWorkload struct {
	Place
	Namespace string `json:"namespace"`
	Workload  string `json:"workload"`
	// Mode is that of stop-order for the pod.
	Mode         string `json:"mode"`
	GraceSeconds int64  `json:"graceSeconds"`
	// GraceMaxSeconds is set where grace.max cuts that grace.
	GraceMaxSeconds float64 `json:"graceMaxSeconds,omitempty"`
	// LongestSeconds is the longest that the pod can take.
	LongestSeconds float64 `json:"longestSeconds"`
	// Containers are in the order in which they stop.
	Containers []PlannedContainer `json:"containers"`
}

// PlannedContainer is one container of a PlannedWorkload.
type PlannedContainer struct {
	Name string `json:"name"`
	Role Role   `json:"role"`
	// Injected says that the manifest lacks it, and a webhook is taken to add it.
	Injected bool `json:"injected,omitempty"`
	// Hook is the kind of its preStop hook. That surely sleeps for HookSleepSeconds, and HookHeld says that it waits as SIGTERM does.
	Hook             string  `json:"hook,omitempty"`
	HookSleepSeconds float64 `json:"hookSleepSeconds,omitempty"`
	HookHeld         bool    `json:"hookHeld,omitempty"`
	// After names the containers whose exit it waits for, and Drains says that it waits for requests to cease.
	After  []string `json:"after,omitempty"`
	Drains bool     `json:"drains,omitempty"`
	// It gets SIGTERM between the first two of these, and SIGKILL by the third.
	SigtermFromSeconds float64 `json:"sigtermFromSeconds"`
	SigtermBySeconds   float64 `json:"sigtermBySeconds"`
	KilledBySeconds    float64 `json:"killedBySeconds"`
}

// Problem is something wrong with a manifest, or as a hint only a risk.
type Problem struct {
	Place
	Workload string `json:"workload,omitempty"`
	// Kind is a word that programs may match on. docs/plan.md lists them.
	Kind string `json:"kind"`
	Hint bool   `json:"hint,omitempty"`
	Text string `json:"text"`
}

package pods

import (
	"time"

	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/internal/wire"
)

func exitRecord(status wire.Container) journal.Record {
	record := journal.Record{
		Event: journal.Exited, ContainerID: status.ID, ExitCode: new(status.ExitCode),
		Attempt: status.Attempt, LimitBytes: status.MemoryLimit,
	}
	if status.FinishedAt > 0 {
		record.Time = time.Unix(0, status.FinishedAt)
	}
	if status.StartedAt > 0 {
		record.Started = time.Unix(0, status.StartedAt).UTC()
	}
	switch status.Reason {
	case "OOMKilled":
		record.Code, record.Reason = journal.ExitOOM, status.Reason
	case "StartError":
		record.Code = journal.ExitStartError
	case "Unknown":
		record.Code = journal.ExitLost
	}
	return record
}

// WorkloadOf names the controller of a pod that may have no sandbox.
func WorkloadOf(pod string, labels map[string]string) string {
	return workload(pod, func(key string) string { return labels[key] })
}

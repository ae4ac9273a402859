package pods

import (
	"time"

	"github.com/crishim/crishim/internal/journal"
	"github.com/crishim/crishim/internal/wire"
)

func exitRecord(status wire.Container) journal.Record {
	record := journal.Record{Event: journal.Exited, ContainerID: status.ID, ExitCode: new(status.ExitCode)}
	if status.FinishedAt > 0 {
		record.Time = time.Unix(0, status.FinishedAt)
	}
	if status.Reason == "OOMKilled" {
		record.Reason = status.Reason
	}
	return record
}

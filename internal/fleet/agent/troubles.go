package agent

import (
	"sync"
	"time"

	"go.uber.org/zap"
)

const repeatTroubleAfter = 10 * time.Minute

// troubles logs each kind of fault once in a while. It is safe for concurrent use.
type troubles struct {
	log    *zap.Logger
	logged sync.Map // the time, by message
}

// report does nothing for a nil error.
func (t *troubles) report(message string, err error) {
	if err == nil {
		return
	}
	last, _ := t.logged.Load(message)
	if at, _ := last.(time.Time); time.Since(at) >= repeatTroubleAfter {
		t.logged.Store(message, time.Now())
		t.log.Warn(message, zap.Error(err))
	}
}

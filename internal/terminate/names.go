package terminate

import "github.com/crishim/crishim/internal/ending"

// Ending is ending.Status.
type Ending = ending.Status

// These are package ending's.
const (
	ClampGrace       = ending.ClampGrace
	HugeGrace        = ending.HugeGrace
	ShortenedGrace   = ending.ShortenedGrace
	ForceDelete      = ending.ForceDelete
	EarliestDeadline = ending.EarliestDeadline
)

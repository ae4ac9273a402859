//go:build !linux

package runner

import "time"

// ThisBoot returns an ID that is this process's alone, so that nothing saved
// is ever trusted.
func ThisBoot() Boot { return Boot{ID: time.Now().String(), At: time.Now()} }

//go:build !linux

package install

import "errors"

// RelaySystemd works on Linux alone.
func RelaySystemd(string) (stop func(), err error) { return nil, errors.ErrUnsupported }

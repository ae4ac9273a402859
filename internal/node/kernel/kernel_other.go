//go:build !linux

package kernel

import (
	"context"
	"errors"
)

var errNotLinux = errors.New("only Linux shows a pod's processes and connections")

// Container is a container's first process, which only Linux shows.
type Container struct{}

// OpenContainer fails.
func OpenContainer(string, []byte) (*Container, error) { return nil, errNotLinux }

// ImageToAsk names no image.
func (*Container) ImageToAsk() string { return "" }

// UseImage fails.
func (*Container) UseImage([]byte) error { return errNotLinux }

// AwaitExit fails.
func (*Container) AwaitExit(context.Context) error { return errNotLinux }

// Hearing is in doubt.
func (*Container) Hearing() Hearing { return Hearing{Unseen: errNotLinux.Error()} }

// Deliver fails.
func (*Container) Deliver() (int, error) { return 0, errNotLinux }

// Reach fails.
func (*Container) Reach() (int, error) { return 0, errNotLinux }

// AwaitWorkers fails.
func (*Container) AwaitWorkers(context.Context) error { return errNotLinux }

// Signal fails.
func (*Container) Signal() error { return errNotLinux }

// Close does nothing.
func (*Container) Close() {}

// Network is a pod's network, which only Linux shows.
type Network struct{}

// OpenNetwork fails.
func OpenNetwork(string, []byte) (*Network, error) { return nil, errNotLinux }

// Look fails.
func (*Network) Look(Monitoring) (Traffic, error) { return Traffic{}, errNotLinux }

// Holds fails.
func (*Container) Holds([]uint32) ([]uint32, error) { return nil, errNotLinux }

// Close does nothing.
func (*Network) Close() {}

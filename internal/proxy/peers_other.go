//go:build !linux

package proxy

import "net"

func peerPID(*net.UnixConn) int { return 0 }

//go:build !linux || race

package proxy

import "net"

// quiet changes nothing here. The race detector learns the order of events from ordinary reads and writes.
func quiet(conn *net.UnixConn) net.Conn { return conn }

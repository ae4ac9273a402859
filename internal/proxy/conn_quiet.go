//go:build linux && !race

package proxy

import "net"

func quiet(conn *net.UnixConn) net.Conn { return newQuietConn(conn) }

package proxy

import (
	"io"
	"net"
	"os"
	"syscall"
	"unsafe"
)

// quietConn reads and writes a socket without telling Go's scheduler, which is safe
// because the socket never blocks: waiting is still done in Go's poller. An ordinary
// system call wakes the scheduler's monitor thread, and in a process that sleeps
// between calls, as crishim does, that thread took a fifth of the CPU.
type quietConn struct {
	*net.UnixConn
	raw syscall.RawConn
}

func newQuietConn(conn *net.UnixConn) net.Conn {
	raw, err := conn.SyscallConn()
	if err != nil {
		return conn
	}
	return quietConn{conn, raw}
}

func (c quietConn) Read(buffer []byte) (n int, err error) {
	if len(buffer) == 0 {
		return 0, nil
	}
	var errno syscall.Errno
	err = c.raw.Read(func(fd uintptr) (done bool) {
		n, errno = transfer(syscall.SYS_READ, fd, buffer)
		return errno != syscall.EAGAIN
	})
	if err = c.failure("read", err, errno); err == nil && n == 0 {
		err = io.EOF
	}
	return n, err
}

func (c quietConn) Write(data []byte) (written int, err error) {
	var errno syscall.Errno
	err = c.raw.Write(func(fd uintptr) (done bool) {
		for errno = 0; errno == 0 && written < len(data); {
			var n int
			n, errno = transfer(syscall.SYS_WRITE, fd, data[written:])
			written += n
		}
		return errno != syscall.EAGAIN
	})
	return written, c.failure("write", err, errno)
}

func transfer(call, fd uintptr, data []byte) (int, syscall.Errno) {
	for {
		n, _, errno := syscall.RawSyscall(call, fd, uintptr(unsafe.Pointer(&data[0])), uintptr(len(data))) //nolint:gosec // the kernel stays within data
		if errno == 0 {
			return int(n), 0
		} else if errno != syscall.EINTR {
			return 0, errno
		}
	}
}

// failure words the kernel's error as package net does. The poller's, for a close or a deadline, already is.
func (c quietConn) failure(op string, poller error, errno syscall.Errno) error {
	if poller != nil || errno == 0 {
		return poller
	}
	return &net.OpError{Op: op, Net: "unix", Source: c.LocalAddr(), Addr: c.RemoteAddr(), Err: os.NewSyscallError(op, errno)}
}

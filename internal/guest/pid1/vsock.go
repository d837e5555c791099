package pid1

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandstate/sandstate/internal/link"
)

// vsockDevice is virtio's id for a socket device, as sysfs spells it.
const vsockDevice = "0x0013"

func hasVsock() bool {
	files, _ := filepath.Glob("/sys/bus/virtio/devices/*/device")
	for _, file := range files {
		if id, _ := os.ReadFile(file); strings.TrimSpace(string(id)) == vsockDevice {
			return true
		}
	}
	return false
}

// serveVsock passes each connection from the host to serve, and closes the one
// before it. A snapshot resets connections, and leaves the listener.
func serveVsock(serve func(io.ReadWriteCloser) error) error {
	listener, err := listenVsock()
	if err != nil {
		return err
	}
	var last *os.File
	for {
		conn, err := acceptHost(listener)
		if err != nil {
			// Commands can use up the machine's memory or files, for a while.
			warn(err)
			time.Sleep(100 * time.Millisecond)
			continue
		}
		if last != nil {
			_ = last.Close()
		}
		last = conn
		go func() { _ = serve(conn) }() // it is for the host to connect again
	}
}

func listenVsock() (syscall.RawConn, error) {
	fd, err := unix.Socket(unix.AF_VSOCK, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, os.NewSyscallError("open a vsock socket", err)
	}
	if err := unix.Bind(fd, &unix.SockaddrVM{CID: unix.VMADDR_CID_ANY, Port: link.VsockPort}); err != nil {
		return nil, os.NewSyscallError("bind to vsock", err)
	}
	if err := unix.Listen(fd, unix.SOMAXCONN); err != nil {
		return nil, os.NewSyscallError("listen on vsock", err)
	}
	return os.NewFile(uintptr(fd), "vsock").SyscallConn()
}

func acceptHost(listener syscall.RawConn) (conn *os.File, err error) {
	waitErr := listener.Read(func(listening uintptr) bool {
		for {
			var fd int
			var peer unix.Sockaddr
			if fd, peer, err = unix.Accept4(int(listening), unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC); err != nil {
				return !errors.Is(err, unix.EAGAIN)
			}
			if from, ok := peer.(*unix.SockaddrVM); ok && from.CID == unix.VMADDR_CID_HOST {
				conn = os.NewFile(uintptr(fd), "vsock")
				return true
			}
			_ = unix.Close(fd)
		}
	})
	if waitErr != nil {
		return nil, waitErr
	}
	return conn, os.NewSyscallError("accept on vsock", err)
}

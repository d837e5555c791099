package pid1

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"
)

const portName = "sandstate"

// ServeHost passes connections to the host to serve, from whichever channel the
// machine has: vsock or a virtio-serial port. It returns when that has failed.
func (m *Machine) ServeHost(serve func(io.ReadWriteCloser) error) error {
	if hasVsock() {
		return serveVsock(serve)
	}
	conn, err := openPort()
	if err != nil {
		return err
	}
	return fmt.Errorf("the channel to the host failed: %w", serve(conn))
}

// openPort opens the virtio-serial port to the host. It never reports an end
// of file: while no host is connected, reads and writes wait.
func openPort() (io.ReadWriteCloser, error) {
	var path string
	if !await(30*time.Second, func() bool { path = findPort(); return path != "" }) {
		return nil, fmt.Errorf("there is no virtio-serial port named %q, and no vsock", portName)
	}
	f, err := os.OpenFile(path, os.O_RDWR|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	conn, err := f.SyscallConn()
	if err != nil {
		return nil, err
	}
	return port{f, conn}, nil
}

func findPort() string {
	files, _ := filepath.Glob("/sys/class/virtio-ports/*/name")
	for _, file := range files {
		if name, _ := os.ReadFile(file); strings.TrimSpace(string(name)) == portName {
			return "/dev/" + filepath.Base(filepath.Dir(file))
		}
	}
	return ""
}

type port struct {
	io.WriteCloser
	conn syscall.RawConn
}

// Read takes the zero bytes that the driver returns while the host is away as
// a reason to wait. Go's poller is edge-triggered, so that wait does not spin.
func (p port) Read(b []byte) (n int, err error) {
	waitErr := p.conn.Read(func(fd uintptr) bool {
		for n, err = syscall.Read(int(fd), b); err == syscall.EINTR; {
			n, err = syscall.Read(int(fd), b)
		}
		return n != 0 && err != syscall.EAGAIN
	})
	if waitErr != nil {
		return 0, waitErr
	}
	return max(n, 0), err
}

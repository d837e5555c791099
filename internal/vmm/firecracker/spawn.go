package firecracker

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/sandstate/sandstate/internal/vmm/process"
)

// maxState is the most device state that Firecracker loads.
const maxState = 10 << 20

// vmmArgs leave seccomp on. The log goes where the console does.
var vmmArgs = []string{"--api-sock", apiSocket, "--level", "Error"}

// child is a Firecracker process, jailed or not. Its guest may have taken it
// over, so nothing in its folder is taken for what its name says.
type child struct {
	*process.Process
	// dir is how this process reaches the VMM's working folder.
	dir string
	uid int
}

// spawnUnjailed gives the VMM its files as symbolic links.
func spawnUnjailed(program, dir string, files []file) (*child, error) {
	for _, f := range files {
		if err := os.Symlink(f.path, filepath.Join(dir, f.name)); err != nil {
			return nil, err
		}
	}
	cmd := exec.Command(program, vmmArgs...)
	cmd.Dir, cmd.Env = dir, []string{} // the agent's may hold the password for NATS
	proc, err := process.Start(cmd, process.Options{Name: "firecracker", LastWords: halted, Exited: explainExit})
	if err != nil {
		return nil, err
	}
	return &child{Process: proc, dir: dir, uid: os.Geteuid()}, nil
}

// explainExit puts the exit codes of Firecracker, and those by which the jail's
// shell reports a signal, into words.
func explainExit(err error) error {
	exit, ok := errors.AsType[*exec.ExitError](err)
	if !ok {
		return err
	}
	switch code := exit.ExitCode(); {
	case code > 128 && code <= 128+int(syscall.SIGTERM):
		return fmt.Errorf("signal: %v", syscall.Signal(code-128))
	case code == 148:
		return fmt.Errorf("%w, for a system call that seccomp forbids", err)
	case code == 149:
		return fmt.Errorf("%w, for a page of memory that could not be read", err)
	default:
		return err
	}
}

// dial connects to one of the VMM's sockets.
func (c *child) dial(ctx context.Context, name string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "unix", filepath.Join(c.dir, name))
	if err != nil {
		return nil, err
	}
	if err := c.checkPeer(conn.(*net.UnixConn)); err != nil {
		return nil, errors.Join(fmt.Errorf("connect to %s: %w", name, err), conn.Close())
	}
	return conn, nil
}

// checkPeer refuses a socket that is a link to another user's.
func (c *child) checkPeer(conn *net.UnixConn) error {
	raw, err := conn.SyscallConn()
	if err != nil {
		return err
	}
	var peer *unix.Ucred
	if closed := raw.Control(func(fd uintptr) { peer, err = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED) }); closed != nil {
		return closed
	}
	if err == nil && int(peer.Uid) != c.uid {
		return fmt.Errorf("uid %d listens there, and the VMM is uid %d", peer.Uid, c.uid)
	}
	return err
}

// readState returns the device state of the last snapshot.
func (c *child) readState() ([]byte, error) {
	f, err := os.OpenFile(filepath.Join(c.dir, stateFile), os.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	defer func() { _ = f.Close() }()
	info, err := f.Stat()
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() || info.Size() == 0 || info.Size() > maxState {
		return nil, fmt.Errorf("the VMM left no device state of at most %d MiB", maxState>>20)
	}
	state := make([]byte, info.Size())
	_, err = io.ReadFull(f, state)
	return state, err
}

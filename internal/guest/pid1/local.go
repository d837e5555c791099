package pid1

import (
	"errors"
	"net"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/sandstate/sandstate/internal/guestproto"
)

const (
	// kept is where the agent's program waits while the root changes.
	kept = "/dev/.sandstate"
	// command is that program under the name of the guest's own command, and onPath a link to it.
	command = "/run/sandstate/bin/sandstate"
	onPath  = "/usr/local/bin/sandstate"
)

// keepProgram keeps /init within reach, at the cost of no copy. Commands can do without it.
func keepProgram() error {
	warn(errors.Join(os.WriteFile(kept, nil, 0o755), unix.Mount("/init", kept, "", unix.MS_BIND, "")))
	return nil
}

// offerCommand leaves alone a program that the image has in that place.
func offerCommand() error {
	warn(errors.Join(os.MkdirAll(filepath.Dir(command), 0o755), os.WriteFile(command, nil, 0o755), unix.Mount(kept, command, "", unix.MS_MOVE, ""), os.Remove(kept)))
	if _, err := os.Lstat(onPath); err != nil {
		warn(errors.Join(os.MkdirAll(filepath.Dir(onPath), 0o755), os.Symlink(command, onPath)))
	}
	return nil
}

// ServeLocal has serve answer on the guest's own socket, which every user may reach.
func (m *Machine) ServeLocal(serve func(net.Listener) error) {
	if m.mounted()[0] == nil { // it has only tools
		return
	}
	l, err := net.Listen("unix", guestproto.Socket)
	if warn(err); err == nil {
		warn(os.Chmod(guestproto.Socket, 0o666))
		go func() { warn(serve(l)) }()
	}
}

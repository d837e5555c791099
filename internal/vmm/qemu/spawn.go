package qemu

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"

	"github.com/sandstate/sandstate/internal/vmm/confine"
	"github.com/sandstate/sandstate/internal/vmm/process"
)

const sandbox = "on,obsolete=deny,spawn=deny,resourcecontrol=deny"

// spawn starts QEMU, as confined as this process can make it. A confined QEMU
// opens its files and /dev/kvm as root. Then, before it takes a command, loads
// device state or runs the guest, it moves into an empty folder and becomes a
// user that owns nothing.
func (d *Driver) spawn(dir string, args []string, monitor *os.File) (*process.Process, error) {
	cmd := exec.Command(d.program, args...)
	cmd.ExtraFiles = []*os.File{monitor}
	if d.unconfined != nil {
		cmd.Args = append(cmd.Args, "-sandbox", sandbox+",elevateprivileges=deny")
		return process.Start(cmd, process.Options{})
	}
	empty := filepath.Join(dir, "empty")
	if err := os.MkdirAll(empty, 0o555); err != nil {
		return nil, err
	}
	user, err := confine.NewUser()
	if err != nil {
		return nil, err
	}
	// Denying elevateprivileges would also deny the calls that give them up. What
	// is left afterwards, with no capability and no_new_privs, cannot get them back.
	cmd.Args = append(append(cmd.Args, "-sandbox", sandbox), dropArgs(d.series, empty, user.ID)...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: confine.Namespaces}
	cmd.Env = []string{} // the agent's may hold the password for NATS
	proc, err := process.Start(cmd, process.Options{Exited: func(exit error) error {
		user.Release()
		return exit
	}})
	if err != nil {
		user.Release()
	}
	return proc, err
}

// dropArgs spells the change of root folder and user as this series does.
func dropArgs(series, root string, id int) []string {
	var major, minor int
	_, _ = fmt.Sscanf(series, "%d.%d", &major, &minor) // versionLine has checked it
	user := fmt.Sprintf("%d:%d", id, id)
	switch release := 100*major + minor; {
	case release >= 901:
		return []string{"-run-with", "chroot=" + escape(root) + ",user=" + user}
	case release >= 801:
		return []string{"-run-with", "chroot=" + escape(root), "-runas", user}
	default:
		return []string{"-chroot", root, "-runas", user}
	}
}

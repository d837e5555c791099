// Package hostdir lays out a host agent's folders.
//
// The folder that the operator names holds the cache and the overlays, and can
// be deleted whenever no agent runs. The FUSE mount and the sockets live in a
// second, temporary one: a dead mount would make the first impossible to
// delete, and a socket's path must be short.
package hostdir

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/sandstate/sandstate/schemas"
)

// maxTemp is the longest temporary folder that leaves room for a socket's path.
const maxTemp = 40

// janitor waits for the end of its input, which comes when the agent has gone,
// however it went, and then removes the mount and the temporary folder.
const janitor = `trap '' HUP INT TERM; read -r _
umount -l "$1" || fusermount3 -uz "$1"
rmdir "$1"; [ -e "$1" ] || rm -rf "$2"`

// Dir is a locked host folder.
type Dir struct {
	Cache, Overlays string
	// Mount is the empty mount point, and VMs is for each VM's own folder.
	Mount, VMs string

	lock     *os.File
	janitor  *exec.Cmd
	lifeline io.Closer
}

// Open creates and locks the folder at path.
func Open(path string) (_ *Dir, err error) {
	if path, err = filepath.Abs(path); err != nil {
		return nil, err
	}
	d := &Dir{Cache: filepath.Join(path, "cache"), Overlays: filepath.Join(path, "overlays")}
	if err := os.MkdirAll(path, 0o700); err != nil {
		return nil, fmt.Errorf("create the host's folder: %w", err)
	}
	if d.lock, err = os.OpenFile(filepath.Join(path, "incarnation"), os.O_RDWR|os.O_CREATE, 0o600); err != nil {
		return nil, err
	}
	if err = syscall.Flock(int(d.lock.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); errors.Is(err, syscall.EWOULDBLOCK) {
		err = schemas.Errorf(schemas.CodeConflict, "another host agent is using %s: give each its own --dir", path)
	}
	if err == nil {
		err = d.makeTemp()
	}
	if err != nil {
		return nil, errors.Join(err, d.Close())
	}
	return d, nil
}

func (d *Dir) makeTemp() error {
	base := os.TempDir()
	if len(base) > maxTemp {
		base = "/tmp"
	}
	temp, err := os.MkdirTemp(base, "sandstate-")
	if err != nil {
		return err
	}
	d.Mount, d.VMs = filepath.Join(temp, "blocks"), filepath.Join(temp, "vm")
	cmd := exec.Command("/bin/sh", "-c", janitor, "sandstate-janitor", d.Mount, temp)
	cmd.Dir, cmd.SysProcAttr = "/", &syscall.SysProcAttr{Setsid: true}
	if d.lifeline, err = cmd.StdinPipe(); err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return errors.Join(fmt.Errorf("start the janitor: %w", err), os.Remove(temp))
	}
	d.janitor = cmd
	return errors.Join(os.Mkdir(d.Mount, 0o700), os.Mkdir(d.VMs, 0o700))
}

// Previous returns the last incarnation that ran in this folder, or "". Since
// it no longer holds the lock, its process has ended, and its VMs with it.
func (d *Dir) Previous() string {
	buf := make([]byte, 128)
	n, _ := d.lock.ReadAt(buf, 0) // whatever cannot be read only delays a recovery
	id := strings.TrimSpace(string(buf[:n]))
	if schemas.CheckName("incarnation", id) != nil {
		return ""
	}
	return id
}

// Remember stores the incarnation for Previous.
func (d *Dir) Remember(incarnation string) error {
	if err := d.lock.Truncate(0); err != nil {
		return err
	}
	_, err := d.lock.WriteAt([]byte(incarnation+"\n"), 0)
	return err
}

// Close removes the temporary folder and unlocks the other.
func (d *Dir) Close() error {
	var err error
	if d.janitor != nil {
		err = errors.Join(d.lifeline.Close(), d.janitor.Wait())
	}
	return errors.Join(err, d.lock.Close())
}

// Package confine hands out what keeps the VMMs of one machine apart: a user
// for each, and a cgroup that is named after that user.
package confine

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sandstate/sandstate/schemas"
)

// VMMs' ids lie above those that systemd and useradd give to containers.
const (
	firstID = 1_900_000_000
	idCount = 1 << 20
)

// Namespaces are the clone flags that part a VMM from the host's network, and
// so from NATS. Sockets with a path still reach it.
const Namespaces = unix.CLONE_NEWNET | unix.CLONE_NEWIPC

// lockPath is an empty file. Whoever locks its nth byte has the nth id, so the
// ids of a process that dies are free at once.
var lockPath = "/run/sandstate/uids"

// Possible says why this process cannot give VMMs users of their own, or
// returns nil.
func Possible() error {
	if os.Geteuid() != 0 {
		return errors.New("only root can give each VM a user of its own")
	}
	for _, path := range []string{"/proc/self/uid_map", "/proc/self/gid_map"} {
		// A kernel without user namespaces has no such file, and every id.
		if table, err := os.ReadFile(path); err == nil && !mapsAllIDs(string(table)) {
			return fmt.Errorf("this user namespace lacks the ids %d to %d, which VMs run as", firstID, firstID+idCount-1)
		}
	}
	var held [2]unix.CapUserData
	if err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &held[0]); err != nil {
		return fmt.Errorf("read this process's capabilities: %w", err)
	}
	if name := lacking(held[0].Effective); name != "" {
		return fmt.Errorf("this process lacks %s", name)
	}
	u, err := NewUser()
	if err == nil {
		u.Release()
	}
	return err
}

// lacking names a capability that confining a VMM takes and held does not have.
func lacking(held uint32) string {
	for _, c := range []struct {
		bit  int
		name string
	}{
		{unix.CAP_SETUID, "CAP_SETUID"}, {unix.CAP_SETGID, "CAP_SETGID"}, {unix.CAP_KILL, "CAP_KILL"},
		{unix.CAP_SYS_CHROOT, "CAP_SYS_CHROOT"}, {unix.CAP_SYS_ADMIN, "CAP_SYS_ADMIN"},
	} {
		if held&(1<<c.bit) == 0 {
			return c.name
		}
	}
	return ""
}

func mapsAllIDs(table string) bool {
	for line := range strings.Lines(table) {
		var inside, outside, count int64
		if _, err := fmt.Sscan(line, &inside, &outside, &count); err == nil && inside <= firstID && inside+count >= firstID+idCount {
			return true
		}
	}
	return false
}

// User is a uid, and the gid of the same number, that no other VM has.
type User struct {
	ID   int
	lock *os.File
}

// NewUser takes a free id. It begins at a random one, so that agents which do
// not share /run, and so not the locks, still seldom meet.
func NewUser() (*User, error) {
	from := rand.N(idCount)
	for i := range idCount {
		if u, err := claim(firstID + (from+i)%idCount); u != nil || err != nil {
			return u, err
		}
	}
	return nil, schemas.Errorf(schemas.CodeNoCapacity, "every uid for VMs is locked in %s", lockPath)
}

// claim returns nil if the id is taken.
func claim(id int) (*User, error) {
	if err := os.MkdirAll(filepath.Dir(lockPath), 0o755); err != nil {
		return nil, fmt.Errorf("take a uid for the VM: %w", err)
	}
	lock, err := os.OpenFile(lockPath, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, fmt.Errorf("take a uid for the VM: %w", err)
	}
	u := &User{ID: id, lock: lock}
	if err = u.setLock(unix.F_WRLCK); err == nil {
		return u, nil
	}
	_ = lock.Close()
	if errors.Is(err, unix.EAGAIN) {
		return nil, nil
	}
	return nil, fmt.Errorf("lock %s: %w", lockPath, err)
}

func (u *User) setLock(kind int16) error {
	return unix.FcntlFlock(u.lock.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: kind, Start: int64(u.ID - firstID), Len: 1})
}

// Name names what belongs to this user's VM.
func (u *User) Name() string { return fmt.Sprintf(nameFormat, u.ID) }

const nameFormat = "vm-%d"

// Release frees the id. Every process that had it must have exited.
func (u *User) Release() {
	// A child between fork and exec shares the lock, so closing is not enough.
	_, _ = u.setLock(unix.F_UNLCK), u.lock.Close()
}

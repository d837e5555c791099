package proc

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/sandstate/sandstate/internal/guest/etc"
	"github.com/sandstate/sandstate/internal/guestproto"
)

// account is who a command runs as.
type account struct {
	name, home, shell string
	// credential is nil for the agent's own user.
	credential *syscall.Credential
}

// account resolves a Spec.User. As in Docker, a group that is given replaces all
// of the user's own.
func (t *Table) account(spec string) (account, error) {
	name, group, _ := strings.Cut(spec, ":")
	user, listed := t.user(cmp.Or(name, "root"))
	if user.Name == "" {
		return account{}, guestproto.Errorf(guestproto.CodeNotFound, "user %.64q is not in the sandbox's /etc/passwd: add it there, or give a uid", name)
	}
	who := account{name: user.Name, home: user.Home, shell: loginShell(user.Shell)}
	if spec == "" {
		who.home = t.home
		return who, nil
	}
	who.credential = &syscall.Credential{Uid: user.UID, Gid: user.GID, Groups: []uint32{user.GID}}
	if group != "" {
		gid, err := t.group(group)
		who.credential.Gid, who.credential.Groups = gid, []uint32{gid}
		return who, err
	}
	for g := range t.etc.Groups() {
		if listed && g.GID != user.GID && slices.Contains(g.Members, user.Name) {
			who.credential.Groups = append(who.credential.Groups, g.GID)
		}
	}
	return who, nil
}

// user finds a name or uid. Root and any uid do without a line in /etc/passwd.
func (t *Table) user(name string) (user etc.User, listed bool) {
	uid, numeric := etc.ParseID(name)
	for u := range t.etc.Users() {
		if numeric && u.UID == uid || !numeric && u.Name == name {
			return u, true
		}
	}
	switch {
	case name == "root", numeric && uid == 0:
		return etc.User{Name: "root", Home: t.home}, false
	case numeric:
		return etc.User{Name: name, UID: uid, GID: uid}, false
	}
	return etc.User{}, false
}

func (t *Table) group(name string) (uint32, error) {
	if gid, numeric := etc.ParseID(name); numeric {
		return gid, nil
	}
	for g := range t.etc.Groups() {
		if g.Name == name {
			return g.GID, nil
		}
	}
	if name == "root" {
		return 0, nil
	}
	return 0, guestproto.Errorf(guestproto.CodeNotFound, "group %.64q is not in the sandbox's /etc/group: add it there, or give a gid", name)
}

// loginShell passes over a shell that is missing or only refuses logins.
func loginShell(listed string) string {
	for _, shell := range []string{listed, "/bin/bash"} {
		if base := filepath.Base(shell); filepath.IsAbs(shell) && base != "nologin" && base != "false" && checkProgram(shell) == nil {
			return shell
		}
	}
	return "/bin/sh"
}

// own gives the user a pipe or a terminal, which /dev/stdout opens anew.
func (a account) own(fd int) error {
	if a.credential == nil {
		return nil
	}
	return os.NewSyscallError("chown", unix.Fchown(fd, int(a.credential.Uid), -1))
}

// look runs f with the user's access to files, so that the kernel judges every
// permission. These calls change the calling thread alone.
func (a account) look(f func() error) error {
	if a.credential == nil {
		return f()
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var groups []int
	for _, gid := range a.credential.Groups {
		groups = append(groups, int(gid))
	}
	own, err := unix.Getgroups()
	if err == nil {
		err = unix.Setgroups(groups)
	}
	if err != nil {
		return fmt.Errorf("take the groups of user %.64q: %w", a.name, err)
	}
	gid, _ := unix.SetfsgidRetGid(int(a.credential.Gid)) // these report no failure
	uid, _ := unix.SetfsuidRetUid(int(a.credential.Uid))
	defer func() { _, _, _ = unix.Setfsuid(uid), unix.Setfsgid(gid), unix.Setgroups(own) }()
	return f()
}

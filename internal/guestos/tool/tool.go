// Package tool runs the distribution's programs for setup.
package tool

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/sandstate/sandstate/schemas"
)

// packages names the package that provides each program.
var packages = map[string]string{
	"apt-cache":     "apt",
	"apt-config":    "apt",
	"apt-get":       "apt",
	"debugfs":       "e2fsprogs",
	"dpkg-deb":      "dpkg",
	"e2fsck":        "e2fsprogs",
	"e2fsck.static": "e2fsck-static",
	"mke2fs":        "e2fsprogs",
	"tune2fs":       "e2fsprogs",
	"mmdebstrap":    "mmdebstrap",
	"newuidmap":     "uidmap",
	"xz":            "xz-utils",
}

// sbin is searched after PATH, since an ordinary user's PATH leaves it out.
var sbin = []string{"/usr/sbin", "/sbin"}

// Find returns a program's path, or an error that names the package to install.
func Find(name string) (string, error) {
	if path, err := exec.LookPath(name); err == nil {
		return path, nil
	}
	for _, dir := range sbin {
		if path, err := exec.LookPath(filepath.Join(dir, name)); err == nil {
			return path, nil
		}
	}
	return "", schemas.Errorf(schemas.CodeNotFound, "setup needs the program %s: install the package %s", name, packages[name])
}

// Command prepares a program to run in dir and in the C locale. When ctx ends,
// the program and its children are asked to stop, so that they can clean up.
func Command(ctx context.Context, dir, name string, args ...string) *exec.Cmd {
	path, err := Find(name)
	cmd := exec.CommandContext(ctx, path, args...)
	cmd.Err = err
	cmd.Dir = dir
	cmd.Env = append(os.Environ(), "LC_ALL=C")
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGTERM) }
	cmd.WaitDelay = 10 * time.Second
	return cmd
}

// Run runs cmd and returns what it printed, but for a standard output that the
// caller has redirected. An error quotes the end of the standard error.
func Run(ctx context.Context, cmd *exec.Cmd) (stdout, stderr string, err error) {
	if cmd.Err != nil {
		return "", "", cmd.Err
	}
	var out, errs bytes.Buffer
	if cmd.Stdout == nil {
		cmd.Stdout = &out
	}
	cmd.Stderr = &errs
	if err = cmd.Run(); ctx.Err() != nil {
		err = ctx.Err()
	} else if err != nil {
		err = fmt.Errorf("%s: %w\n%s", filepath.Base(cmd.Path), err, LastLines(errs.String()))
	}
	return out.String(), errs.String(), err
}

// LastLines returns as much of the end of a program's output as an error should quote.
func LastLines(text string) string {
	lines := strings.Split(strings.TrimSpace(text), "\n")
	return strings.Join(lines[max(0, len(lines)-15):], "\n")
}

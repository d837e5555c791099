package proc

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/sandstate/sandstate/internal/guestproto"
)

const (
	launcherName = "sandstate-launcher"
	// highDescriptor lies above all that the agent has open.
	highDescriptor = 4000
)

// UseLauncher has commands start through the agent's own program from now on.
//
// Go stops the agent from its fork until the child's exec. A child that touched a drive
// in between, for its folder, its program or an interpreter, would wait for the agent
// for ever. The launcher is quick to reach, and does all that afterwards.
func (t *Table) UseLauncher() { t.launcher.Store(true) }

// forkExec starts the command, on its ends of w.
func (c command) forkExec(w wiring, launcher bool) (int, error) {
	attr := &syscall.ProcAttr{
		Dir: c.dir, Env: c.env, Files: w.theirs,
		Sys: &syscall.SysProcAttr{Setsid: true, Setctty: c.terminal != nil, Credential: c.account.credential},
	}
	if !launcher {
		return syscall.ForkExec(c.path, c.argv, attr)
	}
	// The child may close the descriptor after its highest one, which must not be a drive's.
	high, err := unix.FcntlInt(w.theirs[2], unix.F_DUPFD_CLOEXEC, highDescriptor)
	if err != nil {
		return 0, err
	}
	defer func() { _ = unix.Close(high) }()
	attr.Dir, attr.Files = "/", append(slices.Clone(w.theirs[:2]), uintptr(high))
	return syscall.ForkExec("/proc/self/exe", append([]string{launcherName, c.dir, c.path}, c.argv...), attr)
}

func (c command) explain(err error) error {
	if errors.Is(err, syscall.ENOENT) {
		return guestproto.Errorf(guestproto.CodeNotFound, "cannot run %.200q: its interpreter does not exist", c.path)
	}
	return fmt.Errorf("cannot run %.200q: %w", c.path, err)
}

// exitCode is what a shell gives for a program that it cannot run.
func exitCode(failure error) int {
	if isNotFound(failure) {
		return 127
	}
	return 126
}

// RunLauncher becomes the command, if an agent has started this process to. Otherwise it
// does nothing.
func RunLauncher() {
	if len(os.Args) < 4 || os.Args[0] != launcherName {
		return
	}
	c := command{dir: os.Args[1], path: os.Args[2], argv: os.Args[3:]}
	err := syscall.Chdir(c.dir)
	if err == nil {
		err = syscall.Exec(c.path, c.argv, os.Environ())
	}
	err = c.explain(err)
	fmt.Fprintln(os.Stderr, "sandstate:", err)
	os.Exit(exitCode(err))
}

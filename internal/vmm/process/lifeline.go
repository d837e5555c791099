package process

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// lifeline kills a child that has changed its user, which clears the
// parent-death signal. It is a pipe that is never written to. The kernel tells
// the child's end when the other closes, however this process ends, and the
// signal that it tells it with is SIGKILL.
type lifeline struct{ ours, theirs *os.File }

// newLifeline sets the flags before a child, which may add its own, shares them.
func newLifeline() (lifeline, error) {
	theirs, ours, err := os.Pipe()
	if err != nil {
		return lifeline{}, err
	}
	l := lifeline{ours, theirs}
	if err := errors.Join(l.set(unix.F_SETSIG, int(unix.SIGKILL)), l.set(unix.F_SETFL, unix.O_ASYNC)); err != nil {
		l.cut()
		return lifeline{}, err
	}
	return l, nil
}

// tie aims the signal at a process group that has inherited its end.
func (l lifeline) tie(group int) error {
	defer func() { _ = l.theirs.Close() }()
	return l.set(unix.F_SETOWN, -group)
}

func (l lifeline) set(command, value int) error {
	if _, err := unix.FcntlInt(l.theirs.Fd(), command, value); err != nil {
		return fmt.Errorf("tie the VMM to this process: %w", err)
	}
	return nil
}

func (l lifeline) cut() { _, _ = l.theirs.Close(), l.ours.Close() }

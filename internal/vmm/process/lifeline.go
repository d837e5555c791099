package process

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// lifeline kills a child that has changed its user, which clears the
// parent-death signal. It is a pipe that is never written to. The kernel tells
// the child's end when the other closes, however this process ends, and the
// signal that it tells it with is SIGKILL.
type lifeline struct{ ours, theirs *os.File }

func newLifeline() (lifeline, error) {
	theirs, ours, err := os.Pipe()
	return lifeline{ours, theirs}, err
}

// tie aims the signal at a process group that has inherited its end.
func (l lifeline) tie(group int) error {
	defer func() { _ = l.theirs.Close() }()
	conn, err := l.theirs.SyscallConn()
	if err != nil {
		return err
	}
	closed := conn.Control(func(fd uintptr) {
		for _, set := range [][2]int{{unix.F_SETOWN, -group}, {unix.F_SETSIG, int(unix.SIGKILL)}, {unix.F_SETFL, unix.O_ASYNC | unix.O_NONBLOCK}} {
			if _, err = unix.FcntlInt(fd, set[0], set[1]); err != nil {
				err = fmt.Errorf("tie the VMM to this process: %w", err)
				return
			}
		}
	})
	if closed != nil {
		return closed
	}
	return err
}

func (l lifeline) cut() { _, _ = l.theirs.Close(), l.ours.Close() }

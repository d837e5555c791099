package proc

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandstate/sandstate/internal/guestproto"
)

const (
	defaultTerm = "xterm-256color"
	// terminalHolds is more than the kernel buffers for a terminal.
	terminalHolds = 256 << 10

	// lead is how far a terminal runs ahead of a reader that keeps asking. It is
	// short so that Ctrl-C is seen to stop a flood.
	lead = 128 << 10
	// A reader that has been silent for lagging may have left, so the process runs
	// on until it would overwrite what is unread. After gone it does that too.
	lagging = 2 * time.Second
	gone    = time.Minute
)

// terminal is a process's pty. Table.mu guards seen and timer.
type terminal struct {
	// master is also the pipe of the process's stdout.
	master *os.File
	// slave is held until the process exits. Otherwise the master would report
	// the end as soon as the process had redirected its three descriptors.
	slave *os.File
	seen  time.Time // when a reader last asked
	timer *time.Timer
}

// openTerminal makes a pty that belongs to who.
func openTerminal(size guestproto.TerminalSize, who account) (w wiring, err error) {
	defer func() {
		if err != nil {
			w.close()
			err = fmt.Errorf("make a terminal: %w", err)
		}
	}()
	const flags = unix.O_RDWR | unix.O_NOCTTY | unix.O_CLOEXEC
	master, err := unix.Open("/dev/ptmx", flags|unix.O_NONBLOCK, 0)
	if err != nil {
		return w, err
	}
	w.ours[1] = os.NewFile(uintptr(master), "terminal")
	n, err := unix.IoctlGetUint32(master, unix.TIOCGPTN)
	if err = cmp.Or(err, unix.IoctlSetPointerInt(master, unix.TIOCSPTLCK, 0), setSize(master, size)); err != nil {
		return w, err
	}
	// Input has a descriptor of its own, so that closing it ends a blocked write.
	keys, err := unix.FcntlInt(uintptr(master), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return w, err
	}
	w.ours[0] = os.NewFile(uintptr(keys), "terminal")
	slave, err := unix.Open(fmt.Sprint("/dev/pts/", n), flags, 0)
	if err != nil {
		return w, err
	}
	w.terminal = &terminal{master: w.ours[1], slave: os.NewFile(uintptr(slave), "terminal")}
	w.theirs = []uintptr{uintptr(slave), uintptr(slave), uintptr(slave)}
	modes, err := unix.IoctlGetTermios(slave, unix.TCGETS)
	if err != nil {
		return w, err
	}
	modes.Iflag |= unix.IUTF8 // so that erasing takes a whole character
	return w, errors.Join(unix.IoctlSetTermios(slave, unix.TCSETS, modes), who.own(slave))
}

func checkSize(size guestproto.TerminalSize) error {
	if min(size.Rows, size.Cols) < 1 || max(size.Rows, size.Cols) > guestproto.MaxTerminalSide {
		return guestproto.Errorf(guestproto.CodeInvalid, "a terminal has 1 to %d rows and columns", guestproto.MaxTerminalSide)
	}
	return nil
}

func setSize(fd int, size guestproto.TerminalSize) error {
	return unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Row: uint16(size.Rows), Col: uint16(size.Cols)})
}

// control runs f on a file's descriptor, unless the file is closed.
func control(file *os.File, f func(fd int) error) (failure error) {
	conn, err := file.SyscallConn()
	if err == nil {
		err = conn.Control(func(fd uintptr) { failure = f(int(fd)) })
	}
	return cmp.Or(err, failure)
}

// Resize sets a terminal's size. The job in its foreground gets SIGWINCH even if
// the size is the same, so that it draws itself for whoever has just attached.
func (t *Table) Resize(req guestproto.ResizeRequest) error {
	if err := checkSize(req.Size); err != nil {
		return err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	p, err := t.find(req.ID)
	switch {
	case err != nil || p.Exited:
		return err
	case p.terminal == nil:
		return guestproto.Errorf(guestproto.CodeInvalid, "process %s has no terminal", p.ID)
	}
	return control(p.terminal.master, func(fd int) error {
		old, err := unix.IoctlGetWinsize(fd, unix.TIOCGWINSZ)
		if err == nil && int(old.Row) == req.Size.Rows && int(old.Col) == req.Size.Cols {
			p.signal(syscall.SIGWINCH)
			return nil
		}
		return setSize(fd, req.Size)
	})
}

// foreground returns the process group that keys signal, or zero.
func (tty *terminal) foreground() (group int) {
	_ = control(tty.master, func(fd int) error {
		id, err := unix.IoctlGetUint32(fd, unix.TIOCGPGRP)
		group = int(id)
		return err
	})
	return group
}

// attend notes that a reader follows a terminal from offset on. The terminal is
// lossless until that reader is gone.
func (t *Table) attend(p *process, offset int64) {
	tty := p.terminal
	p.stdout.protect(offset)
	p.stdout.window, tty.seen = lead, time.Now()
	if tty.timer != nil {
		tty.timer.Reset(lagging)
		return
	}
	tty.timer = time.AfterFunc(lagging, func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		switch silence := time.Since(tty.seen); {
		case silence >= t.gone:
			p.stdout.unprotect()
		case silence >= lagging:
			p.stdout.window = guestproto.Retained
			tty.timer.Reset(t.gone - silence)
		}
		t.room.Broadcast()
	})
}

// endKey returns the key that means the end of input, if all that was typed
// before has been read.
func (tty *terminal) endKey() (key []byte, err error) {
	err = control(tty.slave, func(fd int) error {
		if n, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0); n != 0 || err != nil {
			return nil
		}
		if modes, err := unix.IoctlGetTermios(fd, unix.TCGETS); err == nil && modes.Cc[unix.VEOF] != 0 {
			key = []byte{modes.Cc[unix.VEOF]}
		}
		return nil
	})
	return key, err
}

func (tty *terminal) close() {
	_ = tty.slave.Close()
	if tty.timer != nil {
		tty.timer.Stop()
	}
}

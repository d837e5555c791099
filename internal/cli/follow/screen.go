package follow

import (
	"bytes"
	"context"
	"io"
	"os"
	"os/signal"
	"regexp"
	"sync/atomic"
	"syscall"

	"golang.org/x/term"

	"github.com/sandstate/sandstate/client"
	"github.com/sandstate/sandstate/schemas"
)

// IsTerminal reports whether f is a terminal.
func IsTerminal(f *os.File) bool { return term.IsTerminal(int(f.Fd())) }

// Size returns the size of this program's terminal, and zero if it has none.
func Size() schemas.TerminalSize {
	for _, f := range []*os.File{os.Stdout, os.Stderr, os.Stdin} {
		if cols, rows, err := term.GetSize(int(f.Fd())); err == nil && min(cols, rows) > 0 {
			return schemas.TerminalSize{Rows: rows, Cols: cols}
		}
	}
	return schemas.TerminalSize{}
}

// fit keeps a process's terminal the size of this program's until ctx ends. The
// process has the size sent already. The result asks for it to be sent again.
func fit(ctx context.Context, p *client.Process, sent schemas.TerminalSize) (again func()) {
	changes := make(chan os.Signal, 1)
	signal.Notify(changes, syscall.SIGWINCH)
	go func() {
		defer signal.Stop(changes)
		for ; ctx.Err() == nil; sent = (schemas.TerminalSize{}) {
			if size := Size(); size != sent && size.Rows > 0 {
				_ = p.Resize(ctx, size) // whatever is wrong shows in the output too
			}
			select {
			case <-ctx.Done():
			case <-changes:
			}
		}
	}()
	return func() {
		select {
		case changes <- syscall.SIGWINCH:
		default:
		}
	}
}

const (
	enterAlternate, leaveAlternate = "\x1b[?1049h", "\x1b[?1049l"
	// plainModes shows the cursor, and ends colours, application keys, bracketed
	// paste and the reports of mouse and focus.
	plainModes = "\x1b[0m\x1b[?25h\x1b[?1l\x1b>\x1b[?2004l\x1b[?1000l\x1b[?1002l\x1b[?1003l\x1b[?1004l\x1b[?1006l"
)

// screen is a terminal that a program in a sandbox draws on.
type screen struct {
	io.Writer
	alternate atomic.Bool
}

func (s *screen) Write(p []byte) (int, error) {
	if enter, leave := bytes.LastIndex(p, []byte(enterAlternate)), bytes.LastIndex(p, []byte(leaveAlternate)); enter != leave {
		s.alternate.Store(enter > leave)
	}
	return s.Writer.Write(p)
}

// reset undoes what a program that was left in mid-run has switched on.
func (s *screen) reset() {
	if s.alternate.Load() { // otherwise this would move the cursor
		_, _ = io.WriteString(s.Writer, leaveAlternate)
	}
	_, _ = io.WriteString(s.Writer, plainModes+"\r\n")
}

// questions matches what asks a terminal for its cursor, identity, modes, size,
// colours or capabilities.
var questions = regexp.MustCompile(`\x1b\[(\??\d*n|[>=]?\d*c|\??\d+\$p|>\d*q|\?u|1[3-9]t)|\x1b\][\d;]*\?(\x07|\x1b\\)|\x1bP[+$]q[^\x1b]*\x1b\\`)

// replayable prepares old output for a terminal, which would type its answers to
// old questions into the process. Output that was cut starts at its next line.
func replayable(old []byte, cut bool) []byte {
	if _, rest, found := bytes.Cut(old, []byte("\n")); found && cut {
		old = rest
	}
	return questions.ReplaceAll(old, nil)
}

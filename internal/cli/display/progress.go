package display

import (
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"

	"github.com/sandstate/sandstate/schemas"
)

const (
	frame = 100 * time.Millisecond
	// Work that ends within its first frames shows nothing.
	quietOnTerminal, quietInLog = 3, 20
	framesPerLine               = 50
)

// Progress shows one step of work at a time: as a bar or a spinner on a
// terminal, and otherwise as a line now and then. It is safe for concurrent use.
type Progress struct {
	w        io.Writer
	terminal bool
	stop     func()

	mu          sync.Mutex
	label       string
	bytes       bool
	done, total int64
	frames      int
	bar         *progressbar.ProgressBar
}

// NewProgress returns a Progress that draws on w until it is closed.
func NewProgress(w io.Writer) *Progress {
	p := &Progress{w: w}
	if f, ok := w.(*os.File); ok {
		p.terminal = term.IsTerminal(int(f.Fd())) && os.Getenv("TERM") != "dumb"
	}
	ticker, closed := time.NewTicker(frame), make(chan struct{})
	p.stop = sync.OnceFunc(func() { ticker.Stop(); close(closed) })
	go func() {
		for {
			select {
			case <-ticker.C:
				p.draw()
			case <-closed:
				return
			}
		}
	}()
	return p
}

// Step begins work of unknown length. The empty label shows nothing.
func (p *Progress) Step(label string) { p.set(label, false, 0, 0) }

// Bytes reports on a transfer. A total of zero means that it is unknown.
func (p *Progress) Bytes(label string, done, total int64) { p.set(label, true, done, total) }

// Count reports on work that is counted in items.
func (p *Progress) Count(label string, done, total int64) { p.set(label, false, done, total) }

// Announce is like Step, for a step that a log should show however short it is.
func (p *Progress) Announce(label string) {
	p.Step(label)
	if !p.terminal {
		p.Note("%s", label)
	}
}

// Note writes a line that stays.
func (p *Progress) Note(format string, args ...any) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.erase()
	_, _ = fmt.Fprintln(p.w, Clean(fmt.Sprintf(format, args...)))
}

// Close erases what is drawn. It may be called more than once.
func (p *Progress) Close() {
	p.stop()
	p.Step("")
}

func (p *Progress) set(label string, bytes bool, done, total int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if label = Clean(label); label != p.label || total != p.total || bytes != p.bytes {
		p.erase()
		p.frames = 0
	}
	p.label, p.bytes, p.done, p.total = label, bytes, done, total
}

func (p *Progress) erase() {
	if p.bar != nil {
		_, _ = io.WriteString(p.w, "\r\x1b[K")
		p.bar = nil
	}
}

func (p *Progress) draw() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.frames++
	switch {
	case p.label == "":
	case p.terminal && p.frames >= quietOnTerminal && p.bar == nil:
		p.bar = p.newBar() // it measures its rate from now on
	case p.bar != nil:
		if p.total > 0 { // a full bar would stop drawing while the work is committed
			_ = p.bar.Set64(min(p.done, p.total-1))
		} else {
			_ = p.bar.Set64(p.done)
		}
	case !p.terminal && p.frames%framesPerLine == quietInLog:
		_, _ = fmt.Fprintln(p.w, p.line())
	}
}

func (p *Progress) newBar() *progressbar.ProgressBar {
	total := p.total
	if total <= 0 {
		total = -1
	}
	return progressbar.NewOptions64(total,
		progressbar.OptionSetWriter(p.w), progressbar.OptionSetDescription(fmt.Sprintf("%.36s", p.label)),
		progressbar.OptionShowBytes(p.bytes), progressbar.OptionUseIECUnits(true), progressbar.OptionUseANSICodes(true),
		progressbar.OptionSetWidth(12), progressbar.OptionSpinnerType(14), progressbar.OptionSetSpinnerChangeInterval(0))
}

func (p *Progress) line() string {
	switch {
	case p.bytes && p.total > 0:
		return fmt.Sprintf("%s: %v of %v", p.label, schemas.Size(p.done), schemas.Size(p.total))
	case p.bytes:
		return fmt.Sprintf("%s: %v", p.label, schemas.Size(p.done))
	case p.total > 0:
		return fmt.Sprintf("%s: %d of %d", p.label, p.done, p.total)
	}
	return fmt.Sprintf("%s (%v)", p.label, time.Duration(p.frames)*frame)
}

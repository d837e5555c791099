package examine

import (
	"bytes"
	"cmp"
	"context"
	"io"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/sandstate/sandstate/internal/guest/pid1/tools"
	"github.com/sandstate/sandstate/internal/guestproto"
	"github.com/sandstate/sandstate/schemas"
)

const maxComplaint = 1024

// stallPatience is how long a tool may give neither output nor a pulse. Tests shorten it.
var stallPatience = 2 * time.Minute

// run is a tool at work. It reads as the tool's standard output, and the tool
// waits while that is not read.
type run struct {
	ctx       context.Context
	shop      *workshop
	id        string
	cursor    guestproto.Cursor
	unread    []byte
	complaint []byte // the start of standard error, without pulses
	process   guestproto.Process
	ended     bool
}

func (w *workshop) start(ctx context.Context, args ...string) (*run, error) {
	w.runs++
	spec := guestproto.Spec{ID: strconv.Itoa(w.runs), Argv: append([]string{tools.Program}, args...), Lossless: true}
	err := within(ctx, w.launcher, bootPatience, "the guest did not start its tool", func(ctx context.Context) error {
		return w.vm.Guest.Start(ctx, spec)
	})
	return &run{ctx: ctx, shop: w, id: spec.ID}, err
}

func (r *run) Read(p []byte) (int, error) {
	for len(r.unread) == 0 {
		if r.ended {
			return 0, io.EOF
		}
		if err := within(r.ctx, r.shop.launcher, stallPatience, "examining the disks made no progress", r.await); err != nil {
			return 0, err
		}
	}
	n := copy(p, r.unread)
	r.unread = r.unread[n:]
	return n, nil
}

// await returns once the tool has written something or has ended.
func (r *run) await(ctx context.Context) error {
	for {
		out, err := r.shop.vm.Guest.Output(ctx, guestproto.OutputRequest{ID: r.id, Cursor: r.cursor, Wait: stallPatience})
		if err != nil {
			return err
		}
		if out.StdoutSkipped > 0 {
			return schemas.Errorf(schemas.CodeInternal, "the guest lost some of its tool's output")
		}
		text := bytes.ReplaceAll(out.Stderr, []byte{tools.Pulse}, nil)
		r.complaint = append(r.complaint, text[:min(len(text), maxComplaint-len(r.complaint))]...)
		r.cursor, r.unread = out.Next, out.Stdout
		if r.ended = out.Exited && !out.More; r.ended {
			r.process, err = r.shop.vm.Guest.Wait(ctx, r.id)
			return err
		}
		if len(out.Stdout)+len(out.Stderr) > 0 {
			return nil
		}
	}
}

// verdict returns what the tool found wrong with a filesystem, or "". All of
// its output must have been read.
func (r *run) verdict() (damage string, err error) {
	if r.process.ExitCode == 0 {
		return "", nil
	}
	// The guest may have seen a damaged layer as a failed read, a moment before
	// that ends the VM. A capture is sure to report it.
	v := r.shop.vm
	if _, err := v.Capture(r.ctx, false); err != nil {
		return "", because(r.ctx, err)
	}
	if err := v.Thaw(r.ctx); err != nil {
		return "", because(r.ctx, err)
	}
	switch why := printable(r.complaint); r.process.ExitCode {
	case tools.ExitDamaged:
		return cmp.Or(why, "it is damaged"), nil
	case tools.ExitMissing:
		return "", lacksTool(why)
	default:
		return "", schemas.Errorf(schemas.CodeInternal, "examining the disks failed with exit code %d: %s", r.process.ExitCode, why)
	}
}

// printable makes a guest's text safe for a terminal: valid UTF-8, no longer
// than it was, whose only control character is the newline.
func printable(text []byte) string {
	return strings.TrimSpace(strings.Map(func(r rune) rune {
		switch {
		case r == '\n' || unicode.IsGraphic(r):
			return r
		case r == '\t':
			return ' '
		default:
			return -1
		}
	}, strings.ToValidUTF8(string(text), "?")))
}

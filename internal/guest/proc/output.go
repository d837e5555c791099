package proc

import (
	"context"
	"errors"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandstate/sandstate/internal/guestproto"
)

// Poll waits up to req.Wait for output after the cursor or for the exit, and
// returns the process's status.
func (t *Table) Poll(ctx context.Context, req guestproto.OutputRequest) (guestproto.Status, error) {
	follows := req.Wait > 0
	status, p, changed, err := t.look(req, follows)
	if changed == nil {
		return status, err
	}
	timer := time.NewTimer(req.Wait)
	defer timer.Stop()
	select {
	case <-changed:
	case <-p.done:
	case <-timer.C:
	case <-ctx.Done():
		return guestproto.Status{}, ctx.Err()
	}
	req.Wait = 0
	status, _, _, err = t.look(req, follows)
	return status, err
}

// look answers a poll at once. If it should wait, changed is not nil. A reader that
// follows the process will be back for more.
func (t *Table) look(req guestproto.OutputRequest, follows bool) (status guestproto.Status, p *process, changed <-chan struct{}, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if p, err = t.find(req.ID); err != nil {
		return status, nil, nil, err
	}
	status, c := t.status(p), req.Cursor
	if err := status.Admit(c); err != nil {
		return status, nil, nil, err
	}
	if follows && p.terminal != nil && !p.Exited {
		t.attend(p, c.Stdout)
	}
	if p.stdout.lossless {
		p.stdout.pass(c.Stdout)
		p.stderr.pass(c.Stderr)
		t.room.Broadcast()
	}
	if req.Wait <= 0 || p.Exited || c.Stdout < p.stdout.End || c.Stderr < p.stderr.End {
		return status, p, nil, nil
	}
	if p.changed == nil {
		p.changed = make(chan struct{})
	}
	return status, p, p.changed, nil
}

// Unattend lets processes run on without a reader, keeping only their last output.
func (t *Table) Unattend(ids []string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, id := range ids {
		if p, err := t.find(id); err == nil {
			p.stdout.unprotect()
			p.stderr.unprotect()
		}
	}
	t.room.Broadcast()
}

// Fetch returns output that a poll has reported, and marks it as served.
func (t *Table) Fetch(req guestproto.FetchRequest) (guestproto.Output, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	p, err := t.find(req.ID)
	if err != nil {
		return guestproto.Output{}, err
	}
	out, err := t.status(p).Read(req.Cursor, req.Until, req.Limit, p.stdout.bytes, p.stderr.bytes)
	if err == nil {
		p.marks = p.marks.Raise(out.Next)
	}
	return out, err
}

func (t *Table) status(p *process) guestproto.Status {
	return guestproto.Status{Process: p.Process, Epoch: t.epoch, Stdout: p.stdout.Span, Stderr: p.stderr.Span, Marks: p.marks}
}

// pump moves a pipe's bytes into its stream until every writer has closed it,
// which may be long after the process's exit. It reads under t.mu, so each byte
// is at all times either in the pipe or in the stream, where drain expects it.
func (t *Table) pump(p *process, s *stream) {
	defer func() { _ = s.pipe.Close() }()
	conn, err := s.pipe.SyscallConn()
	for open := err == nil; open; {
		err := conn.Read(func(fd uintptr) bool {
			t.mu.Lock()
			defer t.mu.Unlock()
			for s.room() <= 0 {
				t.room.Wait()
			}
			n, err := t.take(s, fd, s.room())
			if n > 0 && p.changed != nil {
				close(p.changed)
				p.changed = nil
			}
			open = n > 0 || errors.Is(err, syscall.EAGAIN) || errors.Is(err, syscall.EINTR)
			return !errors.Is(err, syscall.EAGAIN)
		})
		open = open && err == nil
	}
}

// drain takes what an exited process left in a pipe, whatever the stream's
// room, and makes the stream final. A child that still writes cannot prolong it.
func (t *Table) drain(s *stream, isTerminal bool) {
	// This fails once pump has closed the pipe, which was then empty.
	_ = control(s.pipe, func(fd int) error {
		left, err := unix.IoctlGetUint32(fd, unix.TIOCINQ)
		if isTerminal { // it counts only the first of its buffers, but a read finds them all
			left = terminalHolds
		}
		for n := 1; left > 0 && n > 0 && err == nil; left -= uint32(n) {
			n, err = t.take(s, uintptr(fd), int64(left))
		}
		return err
	})
	s.final = true
}

// take reads from a pipe once, without blocking.
func (t *Table) take(s *stream, fd uintptr, limit int64) (int, error) {
	n, err := syscall.Read(int(fd), t.scratch[:min(limit, int64(len(t.scratch)))])
	if n > 0 && !s.final {
		s.append(t.scratch[:n])
		t.shed()
	}
	return n, err
}

// shed brings the output back within its budget, at the fullest streams' cost.
func (t *Table) shed() {
	for t.output.kept > outputBudget {
		var fullest *stream
		var most int64
		for _, p := range t.order {
			for _, s := range [...]*stream{p.stdout, p.stderr} {
				if n := s.droppable(); n > most {
					fullest, most = s, n
				}
			}
		}
		if fullest == nil {
			return
		}
		fullest.dropBefore(fullest.Start + min(most, t.output.kept-outputBudget))
	}
}

package proc

import (
	"context"
	"errors"
	"os"
	"time"

	"github.com/sandstate/sandstate/internal/guestproto"
)

// input is a process's stdin. Its only buffer is the pipe.
type input struct {
	pipe *os.File
	// turn is a lock that can be waited for with a context. It guards the rest.
	turn   chan struct{}
	offset int64 // bytes written after Spec.Input
	closed bool
}

// close may be called at any time, and ends a write that is blocked.
func (in *input) close() { _ = in.pipe.Close() }

// feed writes a process's first input, ahead of any call of Stdin. The caller
// holds t.mu.
func (t *Table) feed(in *input, data []byte, open bool) {
	in.turn <- struct{}{}
	t.input += len(data)
	go func() {
		_, err := in.pipe.Write(data)
		if in.closed = err != nil || !open; in.closed {
			in.close()
		}
		t.mu.Lock()
		t.input -= len(data)
		t.mu.Unlock()
		<-in.turn
	}()
}

// Stdin writes the part of a piece that the process has not had yet, and
// returns once the pipe has taken it.
func (t *Table) Stdin(ctx context.Context, req guestproto.StdinRequest) error {
	if req.Offset < 0 {
		return guestproto.Errorf(guestproto.CodeInvalid, "an offset cannot be negative")
	}
	t.mu.Lock()
	p, err := t.find(req.ID)
	exited := err == nil && p.Exited
	t.mu.Unlock()
	if err != nil || exited {
		return err
	}
	in := p.stdin
	select {
	case in.turn <- struct{}{}:
		defer func() { <-in.turn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if in.closed {
		return nil
	}
	if req.Offset > in.offset {
		return guestproto.Gap("the process's stdin", in.offset, req.Offset)
	}
	err = in.write(ctx, req.Data[min(in.offset-req.Offset, int64(len(req.Data))):])
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return ctx.Err()
	}
	if in.closed = err != nil || req.EOF; in.closed {
		in.close()
	}
	return nil
}

func (in *input) write(ctx context.Context, data []byte) error {
	interrupted := make(chan struct{})
	stop := context.AfterFunc(ctx, func() {
		_ = in.pipe.SetWriteDeadline(time.Unix(1, 0))
		close(interrupted)
	})
	n, err := in.pipe.Write(data)
	in.offset += int64(n)
	if !stop() {
		<-interrupted
		_ = in.pipe.SetWriteDeadline(time.Time{})
	}
	return err
}

package proc

import (
	"context"
	"errors"
	"os"
	"slices"
	"time"

	"github.com/sandstate/sandstate/internal/guestproto"
)

// input is a process's stdin. Its only buffer is the pipe or the terminal.
type input struct {
	pipe     *os.File
	terminal *terminal // nil for a pipe
	// turn is a lock that can be waited for with a context. It guards the rest.
	turn    chan struct{}
	writers []*writer // the most recent last
	closed  bool
	// ending is set while a terminal's input is at its end.
	ending *time.Timer
}

// writer counts the bytes that one sender has written after Spec.Input.
type writer struct {
	name   string
	offset int64
	ended  bool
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
		in.settle(err, !open)
		t.mu.Lock()
		t.input -= len(data)
		t.mu.Unlock()
		<-in.turn
	}()
}

// Stdin writes the part of a piece that the process has not had yet, and
// returns once the pipe has taken it.
func (t *Table) Stdin(ctx context.Context, req guestproto.StdinRequest) error {
	if req.Offset < 0 || len(req.Writer) > guestproto.MaxID {
		return guestproto.Errorf(guestproto.CodeInvalid, "an offset cannot be negative, nor a writer's name over %d bytes", guestproto.MaxID)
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
	w := in.writer(req.Writer)
	if in.closed || w.ended {
		return nil
	}
	if req.Offset > w.offset {
		return guestproto.Gap("the process's stdin", w.offset, req.Offset)
	}
	n, err := in.write(ctx, req.Data[min(w.offset-req.Offset, int64(len(req.Data))):])
	if w.offset += int64(n); n > 0 {
		in.ending = nil
	}
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return ctx.Err()
	}
	w.ended = req.EOF
	in.settle(err, req.EOF)
	return nil
}

// writer finds or adds a writer. One that has been forgotten meets a gap.
func (in *input) writer(name string) *writer {
	w := &writer{name: name}
	if i := slices.IndexFunc(in.writers, func(w *writer) bool { return w.name == name }); i >= 0 {
		w = in.writers[i]
		in.writers = slices.Delete(in.writers, i, i+1)
	}
	in.writers = append(in.writers[max(0, len(in.writers)+1-guestproto.MaxWriters):], w)
	return w
}

// settle follows a write, with its error and whether it was the last.
func (in *input) settle(err error, last bool) {
	switch {
	case err == nil && last && in.terminal != nil:
		in.typeEnd(time.Millisecond)
	case err != nil || last:
		in.closed = true
		in.close()
	}
}

// typeEnd presses Ctrl-D whenever a terminal has nothing left to read, until
// someone types again. Once would not do: the key ends only one read, only at the
// start of a line, and is lost if a line editor takes the terminal over first.
func (in *input) typeEnd(after time.Duration) {
	var timer *time.Timer
	timer = time.AfterFunc(after, func() {
		in.turn <- struct{}{}
		defer func() { <-in.turn }()
		if in.ending != timer {
			return
		}
		key, err := in.terminal.endKey()
		if len(key) > 0 {
			_, err = in.pipe.Write(key)
		}
		if err == nil {
			in.typeEnd(min(2*after, time.Second))
		}
	})
	in.ending = timer
}

func (in *input) write(ctx context.Context, data []byte) (int, error) {
	interrupted := make(chan struct{})
	stop := context.AfterFunc(ctx, func() {
		_ = in.pipe.SetWriteDeadline(time.Unix(1, 0))
		close(interrupted)
	})
	n, err := in.pipe.Write(data)
	if !stop() {
		<-interrupted
		_ = in.pipe.SetWriteDeadline(time.Time{})
	}
	return n, err
}

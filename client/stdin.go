package client

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/sandstate/sandstate/internal/protocol"
	"github.com/sandstate/sandstate/schemas"
)

// chunkSize is what a pipe holds, and so the most that one read of it returns.
const chunkSize = 64 << 10

// Feed copies r to the input of a process that was started with OpenStdin, and
// then closes that input. A process can be fed once. Feed returns nil as soon
// as the process ends, and may then leave one read of r pending.
//
// If reading r fails, the input stays open, so that the process cannot take
// a part for the whole.
func (p *Process) Feed(ctx context.Context, r io.Reader) error {
	x := p.exchange()
	feeding, stop := context.WithCancel(ctx)
	defer stop()
	done := make(chan error, 2)
	go func() { done <- p.feed(feeding, x, r) }()
	go func() {
		for {
			asked := time.Now()
			ended, err := p.ended(feeding, x, x.pollWait())
			if err == nil && !ended {
				err = x.pace(feeding, asked)
			}
			if err != nil || ended {
				done <- err
				return
			}
		}
	}()
	return <-done
}

func (p *Process) ended(ctx context.Context, x *exchange, wait time.Duration) (bool, error) {
	status, err := p.poll(ctx, x, wait, true)
	if schemas.CodeOf(err) == schemas.CodeInterrupted {
		return true, nil
	}
	return err == nil && status.State != schemas.ProcessRunning, err
}

// nextPiece waits for input. Whatever piled up during one round trip goes into
// the next piece, so a slow writer is not delayed nor a fast one held to a
// pipe's worth at a time.
func nextPiece(ctx context.Context, chunks <-chan chunk) (data []byte, eof bool, err error) {
	var piece chunk
	select {
	case <-ctx.Done():
		return nil, false, ctx.Err()
	case piece = <-chunks:
	}
	for piece.err == nil && len(chunks) > 0 && len(piece.data)+chunkSize <= schemas.MaxPiece {
		next := <-chunks
		piece = chunk{append(piece.data, next.data...), next.err}
	}
	if eof = errors.Is(piece.err, io.EOF); piece.err != nil && !eof {
		return nil, false, fmt.Errorf("read stdin: %w", piece.err)
	}
	return piece.data, eof, nil
}

// feed sends r until it or ctx ends.
func (p *Process) feed(ctx context.Context, x *exchange, r io.Reader) error {
	chunks := readChunks(ctx, r)
	for offset := int64(0); ; {
		data, eof, err := nextPiece(ctx, chunks)
		if err != nil {
			return err
		}
		req := schemas.StdinRequest{ID: p.id, Offset: offset, EOF: eof, Passive: true}
		req.Data, req.DataBase64 = protocol.Split(data)
		if err := p.offer(ctx, x, req); err != nil {
			if schemas.CodeOf(err) != schemas.CodeUnavailable {
				if ended, _ := p.ended(ctx, x, time.Millisecond); ended {
					return nil // its outcome matters, and unread input does not
				}
			}
			return fmt.Errorf("send stdin: %w", err)
		}
		if eof {
			return nil
		}
		offset += int64(len(data))
	}
}

// offer sends one piece until the process takes it.
func (p *Process) offer(ctx context.Context, x *exchange, req schemas.StdinRequest) error {
	cmd := p.sandbox.command(schemas.VerbStdin, req)
	cmd.wait = x.pollWait() // a host holds the piece a while for a process that is not reading
	for {
		asked := time.Now()
		reply, err := call[schemas.StdinReply](ctx, x, cmd)
		if err != nil || reply.Accepted {
			return err
		}
		if err := x.pace(ctx, asked); err != nil {
			return err
		}
	}
}

// chunk is the outcome of one read.
type chunk struct {
	data []byte
	err  error
}

// readChunks reads in a goroutine of its own, since nothing interrupts a read.
func readChunks(ctx context.Context, r io.Reader) <-chan chunk {
	chunks := make(chan chunk, schemas.MaxPiece/chunkSize)
	go func() {
		buf := make([]byte, chunkSize)
		for err := error(nil); err == nil && ctx.Err() == nil; {
			var n int
			if n, err = r.Read(buf); n == 0 && err == nil {
				continue
			}
			select {
			case chunks <- chunk{append([]byte(nil), buf[:n]...), err}:
			case <-ctx.Done():
			}
		}
	}()
	return chunks
}

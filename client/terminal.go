package client

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/sandstate/sandstate/internal/protocol"
	"github.com/sandstate/sandstate/schemas"
)

// Resize sets the size of the process's terminal, and has the program in its
// foreground draw itself again. It waits out a pause that someone asked for.
func (p *Process) Resize(ctx context.Context, size schemas.TerminalSize) error {
	x := p.exchange()
	cmd := p.sandbox.command(schemas.VerbResize, schemas.ResizeRequest{ID: p.id, Rows: size.Rows, Cols: size.Cols, Passive: true})
	cmd.wait = x.pollWait()
	for {
		asked := time.Now()
		reply, err := call[schemas.ResizeReply](ctx, x, cmd)
		if err != nil || reply.Accepted {
			return err
		}
		if err := x.pace(ctx, asked); err != nil {
			return err
		}
	}
}

// Type copies r to the process's input as it comes, until r or ctx ends. Unlike
// [Process.Feed] it leaves the input open, wakes a paused sandbox, and may be
// called by any number of clients, at once or in turn. It may leave one read of
// r pending.
//
// If a recovery has undone input, Type tells lost how many bytes and goes on.
// With a nil lost it returns [schemas.CodeInterrupted] instead.
func (p *Process) Type(ctx context.Context, r io.Reader, lost func(bytes int64)) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	x, chunks := p.exchange(), readChunks(ctx, r)
	for req := (schemas.StdinRequest{ID: p.id, Writer: rand.Text()}); ; {
		data, eof, err := nextPiece(ctx, chunks)
		if err != nil {
			return err
		}
		req.Data, req.DataBase64 = protocol.Split(data)
		for len(data) > 0 {
			err := p.offer(ctx, x, req)
			if err == nil {
				break
			}
			gap, coded := errors.AsType[*schemas.Error](err)
			if !coded || gap.Offset == nil || *gap.Offset >= req.Offset || lost == nil {
				return fmt.Errorf("send stdin: %w", err)
			}
			lost(req.Offset - *gap.Offset)
			// Under a new name, no late copy of a lost piece can count as a new one.
			req.Writer, req.Offset = rand.Text(), 0
		}
		if req.Offset += int64(len(data)); eof {
			return nil
		}
	}
}

package content

import (
	"context"

	"github.com/sandstate/sandstate/objectstore"
	"github.com/sandstate/sandstate/schemas"
)

// maxHeld is how much an upload gathers before it starts. One that ends within that
// can start again by itself, and so rides out an outage.
const maxHeld = schemas.MaxPiece + 2*pageSize

var errRestart = schemas.Errorf(schemas.CodeInterrupted, "NATS lost a part of the upload: send it again")

// upload streams changes into one layer, over any number of calls.
type upload struct {
	store  *objectstore.Store
	owner  string
	layers []string

	held []objectstore.Change
	size int

	// The rest is set once it has started. err is set before done is closed.
	stack   *objectstore.Stack
	changes chan objectstore.Change
	cancel  context.CancelFunc
	done    chan struct{}
	err     error
}

func (u *upload) add(ctx context.Context, c objectstore.Change) error {
	if u.done == nil {
		if u.held, u.size = append(u.held, c), u.size+len(c.Data); u.size <= maxHeld {
			return nil
		}
		return u.start(ctx)
	}
	select {
	case u.changes <- c:
		return nil
	case <-u.done:
		return u.err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (u *upload) start(ctx context.Context) (err error) {
	if u.stack, err = u.store.OpenBlob(ctx, objectstore.Blob{Size: blobSize, Layers: u.layers}); err != nil {
		return err
	}
	ctx, u.cancel = context.WithCancel(context.WithoutCancel(ctx))
	u.changes, u.done = make(chan objectstore.Change), make(chan struct{})
	held, streamed := u.held, false
	u.held = nil
	go func() {
		defer close(u.done)
		_, u.err = u.stack.Push(ctx, u.owner, func(yield func(objectstore.Change, error) bool) {
			if streamed {
				yield(objectstore.Change{}, errRestart)
				return
			}
			for _, c := range held {
				if !yield(c, nil) {
					return
				}
			}
			for {
				select {
				case <-ctx.Done():
					yield(objectstore.Change{}, ctx.Err())
					return
				case c, more := <-u.changes:
					if !more {
						return
					}
					if held, streamed = nil, true; !yield(c, nil) {
						return
					}
				}
			}
		})
	}()
	return nil
}

func (u *upload) finish(ctx context.Context) (*objectstore.Stack, error) {
	if u.done == nil {
		if err := u.start(ctx); err != nil {
			return nil, err
		}
	}
	close(u.changes)
	select {
	case <-u.done:
		return u.stack, u.err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (u *upload) abort() {
	if u.cancel != nil {
		u.cancel()
	}
}

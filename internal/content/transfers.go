package content

import (
	"context"
	"sync"
	"time"

	"github.com/sandstate/sandstate/internal/guestproto"
	"github.com/sandstate/sandstate/schemas"
)

const (
	maxTransfers = 256
	maxPerScope  = 64
	// idleLife is how long a transfer waits for its next piece, and crowdedLife how long
	// if its room is wanted.
	idleLife    = 10 * time.Minute
	crowdedLife = 20 * time.Second
)

var (
	errGone    = schemas.Errorf(schemas.CodeInterrupted, "the earlier pieces are gone, with their host or after a long wait: send it again from the start")
	errCrowded = schemas.Errorf(schemas.CodeUnavailable, "the host has too many uploads under way: send it again shortly")
)

// Piece is a part of new contents.
type Piece struct {
	// Scope says whose it is. Transfer is empty if it is the only piece.
	Scope, Transfer string
	// At is its place among the pieces, from 0, and Next that of the one after.
	At, Next int64
	Writes   []guestproto.Write
	// More is set unless it is the last, which gives the Size of the whole.
	More bool
	Size int64
}

// Sequential returns the piece of contents that come from the first byte to the last.
func Sequential(scope, transfer string, offset int64, data []byte, more bool) Piece {
	end := offset + int64(len(data))
	return Piece{Scope: scope, Transfer: transfer, At: offset, Next: end, Writes: []guestproto.Write{{Offset: offset, Data: data}}, More: more, Size: end}
}

// Small returns the contents of a lone sequential piece that needs no upload.
func (p Piece) Small() (Content, bool) {
	return Content{Size: p.Size, Data: p.Writes[0].Data}, p.At == 0 && !p.More && p.Size <= pageSize
}

// Transfers holds the drafts that arrive in pieces, each with a note of type N. They
// are in this host's memory alone. Its zero is ready, and safe for concurrent use.
type Transfers[N any] struct {
	mu   sync.Mutex
	open map[[2]string]*transfer[N]
}

type transfer[N any] struct {
	sync.Mutex
	draft *Draft
	note  N
	next  int64
	ended bool
	// used and timer belong to Transfers.mu. used is zero while a piece is worked on.
	used  time.Time
	timer *time.Timer
}

// Add takes a piece, and ignores one that it has had. It calls begin for the first, and
// returns the contents with the last. After an error the transfer is over.
func (ts *Transfers[N]) Add(ctx context.Context, p Piece, begin func() (*Draft, N, error)) (c Content, note N, err error) {
	t := &transfer[N]{}
	if p.More || p.At > 0 {
		key := [2]string{p.Scope, p.Transfer}
		if t, err = ts.find(key, p.At == 0); err != nil {
			return c, note, err
		}
		defer func() { ts.leave(key, t, err != nil || !p.More) }()
	}
	t.Lock()
	defer t.Unlock()
	if t.ended || p.At > t.next || (!p.More && p.At < t.next) {
		return c, note, errGone
	}
	if t.draft == nil {
		if t.draft, t.note, err = begin(); err != nil {
			return c, note, err
		}
	}
	if p.At < t.next {
		return c, t.note, nil
	}
	for i := 0; i < len(p.Writes) && err == nil; i++ {
		err = t.draft.Write(ctx, p.Writes[i].Offset, p.Writes[i].Data)
	}
	if t.next, t.ended = p.Next, err != nil || !p.More; err != nil {
		t.draft.Abort()
	} else if !p.More {
		c, err = t.draft.Finish(ctx, p.Size)
	}
	return c, t.note, err
}

func (ts *Transfers[N]) find(key [2]string, first bool) (*transfer[N], error) {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	if t := ts.open[key]; t != nil {
		t.used = time.Time{}
		t.timer.Stop()
		return t, nil
	} else if !first {
		return nil, errGone
	}
	if ts.crowded(key[0]) {
		for key, t := range ts.open {
			if !t.used.IsZero() && time.Since(t.used) > crowdedLife {
				ts.remove(key, t)
			}
		}
		if ts.crowded(key[0]) {
			return nil, errCrowded
		}
	}
	if ts.open == nil {
		ts.open = map[[2]string]*transfer[N]{}
	}
	t := &transfer[N]{}
	t.timer, ts.open[key] = time.AfterFunc(idleLife, func() { ts.leave(key, t, true) }), t
	return t, nil
}

func (ts *Transfers[N]) crowded(scope string) bool {
	own := 0
	for key := range ts.open {
		if key[0] == scope {
			own++
		}
	}
	return own >= maxPerScope || len(ts.open) >= maxTransfers
}

func (ts *Transfers[N]) leave(key [2]string, t *transfer[N], over bool) {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	switch {
	case ts.open[key] != t:
	case over:
		ts.remove(key, t)
	default:
		t.used = time.Now()
		t.timer.Reset(idleLife)
	}
}

func (ts *Transfers[N]) remove(key [2]string, t *transfer[N]) {
	delete(ts.open, key)
	t.timer.Stop()
	go func() { // a piece may still be at work
		t.Lock()
		defer t.Unlock()
		if t.ended = true; t.draft != nil {
			t.draft.Abort()
		}
	}()
}

// Close gives up every transfer.
func (ts *Transfers[N]) Close() {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	for key, t := range ts.open {
		ts.remove(key, t)
	}
}

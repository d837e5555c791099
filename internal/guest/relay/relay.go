// Package relay carries a guest's own calls to whichever host it has. A call waits
// through pauses and moves, and is handed out again until some host answers it.
package relay

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/sandstate/sandstate/internal/guestproto"
)

// Relay is safe for concurrent use.
type Relay struct {
	mu      sync.Mutex
	work    sync.Cond
	session [2]uint64
	last    uint64
	// waiting has every call without an answer, and queue the ids of those not handed out.
	waiting map[uint64]pending
	queue   []uint64
}

type pending struct {
	call   guestproto.Call
	answer chan guestproto.Answer
}

// New returns a relay that has no host yet.
func New() *Relay {
	r := &Relay{waiting: map[uint64]pending{}}
	r.work.L = &r.mu
	return r
}

// Call waits for a host's answer. If ctx ends first, the call may yet take effect.
func (r *Relay) Call(ctx context.Context, call guestproto.Call) (guestproto.Answer, error) {
	answer := make(chan guestproto.Answer, 1)
	r.mu.Lock()
	r.last++
	call.ID = r.last
	r.waiting[call.ID], r.queue = pending{call, answer}, append(r.queue, call.ID)
	r.mu.Unlock()
	r.work.Signal()
	select {
	case a := <-answer:
		return a, nil
	case <-ctx.Done():
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.waiting, call.ID)
		return guestproto.Answer{}, ctx.Err()
	}
}

// Exchange takes a host's answer, if any, and waits for a call to give it.
func (r *Relay) Exchange(ctx context.Context, x guestproto.Exchange) (guestproto.Call, error) {
	defer context.AfterFunc(ctx, func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.work.Broadcast()
	})()
	r.mu.Lock()
	defer r.mu.Unlock()
	if a := x.Answer; a != nil {
		if p, ok := r.waiting[a.ID]; ok {
			delete(r.waiting, a.ID)
			p.answer <- *a
		}
	}
	session := [2]uint64{x.Epoch, x.Attempt}
	if slices.Compare(session[:], r.session[:]) > 0 {
		r.session, r.queue = session, slices.Sorted(maps.Keys(r.waiting))
		r.work.Broadcast()
	}
	for ctx.Err() == nil && session == r.session {
		if len(r.queue) == 0 {
			r.work.Wait()
			continue
		}
		p, ok := r.waiting[r.queue[0]]
		if r.queue = r.queue[1:]; ok {
			return p.call, nil
		}
	}
	return guestproto.Call{}, cmp.Or(ctx.Err(), guestproto.Errorf(guestproto.CodeInterrupted, "a later session has taken over the guest's calls"))
}

package events

import (
	"context"

	"github.com/sandstate/sandstate/internal/streams"
)

// maxFollow bounds the events that Follow returns.
const maxFollow = 1024

// Follow is like Refresh, for those who keep more than the state. It also returns
// all the events between the two views, or else none.
func (l *Log[S]) Follow(ctx context.Context, v View[S]) (View[S], []Event, error) {
	if v.chain.position != 0 {
		head, err := l.stream.Last(ctx, v.Address().LogSubject())
		if err != nil || (head != nil && head.Sequence == v.chain.position && hashOf(head.Data) == v.chain.hash) {
			return v, nil, err
		}
		if next, between := l.through(ctx, v, head); between != nil {
			return next, between, nil
		}
	}
	v, err := l.catchUp(ctx, v)
	return v, nil, err
}

// through returns no events if anything is amiss, and leaves the verdict to catchUp.
func (l *Log[S]) through(ctx context.Context, v View[S], head *streams.Message) (_ View[S], between []Event) {
	if head == nil || head.Sequence <= v.chain.position {
		return v, nil
	}
	next, last, err := l.step(v, head)
	switch ahead := last.Sequence - v.Sequence(); {
	case err == nil && ahead == 1:
		return next, []Event{last}
	case last.Sequence <= v.Sequence() || ahead > maxFollow:
		return v, nil
	}
	next = v
	err = walk(ctx, l.stream.Batch, v.chain.position, head, func(m *streams.Message) (err error) {
		next, last, err = l.step(next, m)
		between = append(between, last)
		return err
	})
	if err != nil || uint64(len(between)) != next.Sequence()-v.Sequence() {
		return v, nil
	}
	return next, between
}

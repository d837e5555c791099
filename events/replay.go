package events

import (
	"context"
	"errors"

	"github.com/sandstate/sandstate/internal/streams"
	"github.com/sandstate/sandstate/schemas"
)

// Load returns an aggregate's newest view, replayed from its last fold. With
// no events it is that of [Log.Start]. Damage is CodeCorrupt.
func (l *Log[S]) Load(ctx context.Context, address schemas.Address) (View[S], error) {
	return l.catchUp(ctx, l.Start(address))
}

// Refresh is like Load, but reads only what follows v.
func (l *Log[S]) Refresh(ctx context.Context, v View[S]) (View[S], error) {
	if v.chain.position != 0 {
		m, err := l.stream.Last(ctx, v.Address().LogSubject())
		if err != nil || (m != nil && m.Sequence == v.chain.position && hashOf(m.Data) == v.chain.hash) {
			return v, err
		}
	}
	return l.catchUp(ctx, v)
}

// catchUp returns the newest view, or v and an error.
func (l *Log[S]) catchUp(ctx context.Context, v View[S]) (View[S], error) {
	head, err := l.countedHead(ctx, v.Address())
	switch m := head.message; {
	case err != nil:
		return v, err
	case v.chain.position == 0:
	case m == nil || m.Sequence < v.chain.position:
		return v, v.chain.damage("event %d was read before and is now missing", v.chain.sequence)
	case m.Sequence == v.chain.position && hashOf(m.Data) != v.chain.hash:
		return v, v.chain.damage("event %d has changed since it was read", v.chain.sequence)
	}
	next, err := l.loadThrough(ctx, v, head.message)
	if err == nil && head.count > next.Sequence() {
		// A copy of an old event can pass for the head, but not in a full replay.
		next, err = l.replay(ctx, v, head.message)
	}
	if err == nil {
		err = head.check(next.chain)
	}
	if err != nil {
		return v, err
	}
	return next, nil
}

// LoadAt returns the view as of the event with the given sequence.
func (l *Log[S]) LoadAt(ctx context.Context, address schemas.Address, sequence uint64) (View[S], error) {
	start := l.Start(address)
	head, err := l.head(ctx, address)
	if err != nil {
		return start, err
	}
	target, err := l.find(ctx, start.chain, head.message, sequence)
	if err != nil {
		return start, err
	}
	v, err := l.loadThrough(ctx, start, target)
	if err == nil && v.Sequence() != sequence {
		// Either the log ends before it, or it is the place of some damage.
		if _, _, err = l.Read(ctx, address, v.Sequence(), 1); err == nil {
			err = schemas.Errorf(schemas.CodeNotFound, "%s has no event %d", address, sequence)
		}
	}
	if err != nil {
		return start, err
	}
	return v, nil
}

// LoadPosition returns the view as of the aggregate's message with the given
// stream sequence, and that message's event. It is where those who read the
// stream themselves start, and how they have the leader confirm damage.
func (l *Log[S]) LoadPosition(ctx context.Context, address schemas.Address, position uint64) (View[S], Event, error) {
	start := l.Start(address)
	m, err := l.stream.Next(ctx, address.LogSubject(), position)
	if err != nil {
		return start, Event{}, err
	}
	if m == nil || m.Sequence != position {
		return start, Event{}, start.chain.damage("the event at stream sequence %d is missing", position)
	}
	v, err := l.loadThrough(ctx, start, m)
	if err != nil {
		return start, Event{}, err
	}
	e, err := Decode(m.Data)
	return v, e, err
}

// Salvage checks every event since the last reset, and folds all that can be
// read. It describes the first damage, or returns "". The view of a damaged
// log is good for one thing: to append a reset event to.
func (l *Log[S]) Salvage(ctx context.Context, address schemas.Address) (v View[S], damage string, err error) {
	head, err := l.countedHead(ctx, address)
	if err != nil {
		return v, "", err
	}
	v, err = l.replay(ctx, l.Start(address), head.message)
	if err == nil {
		err = head.check(v.chain)
	}
	if schemas.CodeOf(err) != schemas.CodeCorrupt {
		return v, "", err
	}
	if head.lost {
		v.chain.sequence, v.chain.headLost = v.chain.sequence+1, true
	}
	v.chain.sequence = max(v.chain.sequence, head.count)
	return v, err.Error(), nil
}

// loadThrough brings v up to head, skipping ahead to a fold where it can.
func (l *Log[S]) loadThrough(ctx context.Context, v View[S], head *streams.Message) (View[S], error) {
	if head == nil || head.Sequence == v.chain.position {
		return v, nil
	}
	if next, _, err := l.step(v, head); err == nil {
		return next, nil
	}
	if folded, ok := l.atFold(v.chain, head); ok {
		return folded, nil
	}
	if hint := foldHint(head); hint > v.chain.position && hint < head.Sequence {
		m, err := l.stream.Next(ctx, head.Subject, hint)
		if err != nil {
			return v, err
		}
		if folded, ok := l.atFold(v.chain, m); ok {
			v = folded
		}
	}
	return l.replay(ctx, v, head)
}

func (l *Log[S]) atFold(from chain, m *streams.Message) (View[S], bool) {
	if m == nil {
		return View[S]{}, false
	}
	c, e, err := from.at(m)
	if err != nil || e.fold == nil || e.Sequence <= from.sequence {
		return View[S]{}, false
	}
	state, err := unfold[S](e.fold)
	return View[S]{State: state, chain: c}, err == nil
}

// replay folds the events after from, through head. With damage that no later
// reset covers, it returns CodeCorrupt and the best view that it could make.
func (l *Log[S]) replay(ctx context.Context, from View[S], head *streams.Message) (v View[S], err error) {
	err = l.trustingLeader(func(read reader) error {
		v = from
		var damage error
		err := walk(ctx, read, v.chain.position, head, func(m *streams.Message) error {
			next, e, err := l.step(v, m)
			switch v = next; {
			case err == nil && e.Type == schemas.EventReset:
				damage = nil
			case schemas.CodeOf(err) != schemas.CodeCorrupt:
				return err
			case damage == nil:
				damage = err
			}
			return nil
		})
		if err != nil {
			return err
		}
		return damage
	})
	return v, err
}

// A reader returns some of the messages on subject from position on, and none
// only at the end.
type reader func(ctx context.Context, subject string, position uint64) ([]*streams.Message, error)

// trustingLeader runs pass on quick batches from any replica. Those may be
// stale, so only a second pass on the leader's copy can find it at fault.
func (l *Log[S]) trustingLeader(pass func(reader) error) error {
	if pass(l.stream.Batch) == nil {
		return nil
	}
	return pass(func(ctx context.Context, subject string, position uint64) ([]*streams.Message, error) {
		m, err := l.stream.Next(ctx, subject, position)
		if m == nil {
			return nil, err
		}
		return []*streams.Message{m}, nil
	})
}

// errEnough ends a walk early, without an error.
var errEnough = errors.New("enough")

// walk visits the messages after position, ending with head itself, which came
// from the leader. So a replica that lags shows as a gap in the chain.
func walk(ctx context.Context, read reader, position uint64, head *streams.Message, visit func(*streams.Message) error) error {
	for head != nil && position < head.Sequence {
		batch, err := read(ctx, head.Subject, position+1)
		if err != nil {
			return err
		}
		if len(batch) == 0 {
			batch = append(batch, head)
		}
		for _, m := range batch {
			if m.Sequence >= head.Sequence {
				m = head
			}
			if err := visit(m); errors.Is(err, errEnough) {
				return nil
			} else if err != nil || m == head {
				return err
			}
			position = m.Sequence
		}
	}
	return nil
}

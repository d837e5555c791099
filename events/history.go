package events

import (
	"context"

	"github.com/sandstate/sandstate/internal/streams"
	"github.com/sandstate/sandstate/schemas"
)

// Read returns up to limit checked events whose sequence is above after, and
// whether more follow. It stops short of damage, which the next page reports,
// and passes over damage that a later reset has named.
func (l *Log[S]) Read(ctx context.Context, address schemas.Address, after uint64, limit int) (page []Event, more bool, err error) {
	head, err := l.head(ctx, address)
	if err != nil {
		return nil, false, err
	}
	start := chain{address: address}
	anchor, err := l.find(ctx, start, head.message, after)
	if err != nil {
		return nil, false, err
	}
	if anchor != nil {
		if start, _, err = start.at(anchor); err != nil {
			return nil, false, err
		}
	}
	err = l.trustingLeader(func(read reader) error {
		page, more = nil, false
		c, sound := start, 0 // page[:sound] precedes any damage
		var damage error
		err := walk(ctx, read, c.position, head.message, func(m *streams.Message) error {
			if more = len(page) >= limit; more && damage == nil {
				return errEnough
			}
			e, err := c.advance(m)
			switch {
			case err == nil && e.Type == schemas.EventReset:
				damage = nil
			case err != nil && schemas.CodeOf(err) != schemas.CodeCorrupt:
				return err
			case err != nil && damage == nil:
				damage, sound = err, len(page)
			}
			if e.Sequence > after && !more {
				page = append(page, e)
			}
			return nil
		})
		if err == nil && damage != nil {
			page, more, err = page[:sound], true, damage
		} else if err == nil && !more {
			err = head.check(c)
		}
		return err
	})
	if schemas.CodeOf(err) == schemas.CodeCorrupt && len(page) > 0 {
		return page, true, nil
	} else if err != nil {
		return nil, false, err
	}
	return page, more, nil
}

// find returns the newest readable event whose sequence is at most the given
// one, or nil, by bisecting the stream.
func (l *Log[S]) find(ctx context.Context, c chain, head *streams.Message, sequence uint64) (*streams.Message, error) {
	if head == nil || sequence == 0 {
		return nil, nil
	}
	if _, e, err := c.at(head); err == nil && e.Sequence <= sequence {
		return head, nil
	}
	var best *streams.Message
	for low, high := uint64(1), head.Sequence; low < high; {
		middle := low + (high-low)/2
		m, e, err := l.readableFrom(ctx, c, middle, high)
		switch {
		case err != nil:
			return nil, err
		case m == nil || e.Sequence > sequence:
			high = middle
		case e.Sequence == sequence:
			return m, nil
		default:
			best, low = m, m.Sequence+1
		}
	}
	return best, nil
}

// readableFrom returns the first readable event in positions [from, to), or nil.
func (l *Log[S]) readableFrom(ctx context.Context, c chain, from, to uint64) (*streams.Message, Event, error) {
	for {
		m, err := l.stream.Next(ctx, c.address.LogSubject(), from)
		if m == nil || m.Sequence >= to {
			return nil, Event{}, err
		}
		if _, e, err := c.at(m); err == nil {
			return m, e, nil
		}
		from = m.Sequence + 1
	}
}

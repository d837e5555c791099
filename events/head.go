package events

import (
	"context"

	"github.com/sandstate/sandstate/internal/streams"
	"github.com/sandstate/sandstate/schemas"
)

// head is where an aggregate's log ends, according to the leader.
type head struct {
	// message is the newest that can be read, or nil.
	message *streams.Message
	// lost is set if the stream has a newer message that it cannot read.
	lost bool
	// count is how many messages the stream had just before, or zero if nobody asked.
	count uint64
}

// check notices events that the stream knows of beyond c, which is at the head.
func (h head) check(c chain) error {
	if h.lost || h.count > c.sequence {
		return c.damage("event %d is missing", c.sequence+1)
	}
	return nil
}

// head takes one request if the log has a newest event and that is whole.
func (l *Log[S]) head(ctx context.Context, address schemas.Address) (head, error) {
	if m, err := l.stream.Last(ctx, address.LogSubject()); m != nil || err != nil {
		return head{message: m}, err
	}
	return l.countedHead(ctx, address)
}

// countedHead tells an empty log from one whose newest message is damaged on
// disk. The server says of both that they have no last message.
func (l *Log[S]) countedHead(ctx context.Context, address schemas.Address) (h head, err error) {
	subject := address.LogSubject()
	count, end, err := l.stream.Count(ctx, subject)
	if err != nil {
		return h, err
	}
	h.count = count
	if h.message, err = l.stream.Last(ctx, subject); h.message != nil || err != nil || count == 0 {
		return h, err
	}
	h.lost = true
	for low, high := uint64(1), end+1; low < high; {
		middle := low + (high-low)/2
		switch m, err := l.stream.Next(ctx, subject, middle); {
		case err != nil:
			return h, err
		case m == nil || m.Sequence >= high:
			high = middle
		default:
			h.message, low = m, m.Sequence+1
		}
	}
	return h, nil
}

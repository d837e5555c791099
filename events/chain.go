package events

import (
	"fmt"
	"strconv"

	"github.com/sandstate/sandstate/internal/streams"
	"github.com/sandstate/sandstate/schemas"
)

// The headers of a stored event. They lie outside its hash.
const (
	// headerHash repeats the event's own hash. Nothing else would cover the
	// newest event, and it tells which of two neighbours was changed.
	headerHash = "Sandstate-Hash"
	// headerFoldAt is the stream sequence of the last fold before the event.
	// It is a hint: replay is right, only slower, when it is wrong.
	headerFoldAt = "Sandstate-Fold-At"
)

// chain is a position in one aggregate's log.
type chain struct {
	address  schemas.Address
	sequence uint64
	position uint64 // in the stream
	hash     string
	foldAt   uint64 // the position of the last fold
	// unlinked is set after an unreadable event, whose hash proves nothing.
	unlinked bool
	// headLost is set if the stream counts a message after position that it
	// cannot read. A reset has to follow that one.
	headLost bool
}

func (c chain) damage(format string, args ...any) error {
	return schemas.Errorf(schemas.CodeCorrupt, "the log of %s %s/%s is damaged: %s",
		c.address.Kind, c.address.Namespace, c.address.Name, fmt.Sprintf(format, args...))
}

// open checks what a message can prove by itself.
func (c chain) open(m *streams.Message, hash string) (Event, error) {
	if stated := m.Header.Get(headerHash); stated != "" && stated != hash {
		return Event{}, schemas.Errorf(schemas.CodeCorrupt, "its bytes do not match its hash")
	}
	e, err := Decode(m.Data)
	if err == nil && e.Address != c.address {
		return Event{}, schemas.Errorf(schemas.CodeCorrupt, "it belongs to %.200s", e.Address)
	}
	return e, err
}

// at returns the position just after m, taking what lies before it on trust.
func (c chain) at(m *streams.Message) (chain, Event, error) {
	hash := hashOf(m.Data)
	e, err := c.open(m, hash)
	next := chain{address: c.address, sequence: e.Sequence, position: m.Sequence, hash: hash, foldAt: c.foldAt}
	if e.fold != nil {
		next.foldAt = m.Sequence
	}
	return next, e, err
}

// advance moves past m. It moves even when it reports damage, and the event is
// then still usable if it has a sequence.
func (c *chain) advance(m *streams.Message) (Event, error) {
	before := *c
	next, e, err := c.at(m)
	if schemas.CodeOf(err) == schemas.CodeIncompatible {
		return Event{}, fmt.Errorf("event %d of %s: %w", c.sequence+1, c.address, err)
	}
	*c = next
	switch due := before.sequence + 1; {
	case err != nil:
		if c.sequence, c.unlinked = due, true; m.Sequence == 0 {
			return Event{}, c.damage("event %d is unreadable: %v", due, err)
		}
		return Event{}, c.damage("event %d (stream sequence %d) is unreadable: %v", due, m.Sequence, err)
	case e.Type == schemas.EventReset && e.fold != nil && e.Sequence >= due:
		return e, nil
	case e.Sequence == due+1:
		return e, c.damage("event %d is missing", due)
	case e.Sequence > due:
		return e, c.damage("events %d to %d are missing", due, e.Sequence-1)
	case e.Sequence < due:
		c.sequence, c.foldAt, c.unlinked = before.sequence, before.foldAt, true
		return Event{}, c.damage("event %d comes again after event %d", e.Sequence, before.sequence)
	case e.prevHash != before.hash && !before.unlinked:
		return e, c.damage("event %d is not the one that event %d followed", before.sequence, e.Sequence)
	}
	return e, nil
}

func foldHint(m *streams.Message) uint64 {
	n, _ := strconv.ParseUint(m.Header.Get(headerFoldAt), 10, 64) // zero means no hint
	return n
}

// Chains checks many aggregates' logs from their first events, for one who has only
// their bytes. The zero value is ready.
type Chains struct{ of map[schemas.Address]*chain }

// Add checks an aggregate's next event, and returns the sequence that was due. Damage is CodeCorrupt.
func (cs *Chains) Add(address schemas.Address, raw []byte) (due uint64, err error) {
	if cs.of == nil {
		cs.of = map[schemas.Address]*chain{}
	}
	if cs.of[address] == nil {
		cs.of[address] = &chain{address: address}
	}
	c := cs.of[address]
	due = c.sequence + 1
	_, err = c.advance(&streams.Message{Data: raw})
	return due, err
}

package projector

import (
	"context"
	"encoding/json"
	"strconv"

	"github.com/sandstate/sandstate/events"
	"github.com/sandstate/sandstate/internal/streams"
)

// locate finds where the feed ends. It reports whether the last event
// announced is no longer where it was in the log.
func (f *feed) locate(ctx context.Context) (moved bool, err error) {
	f.ahead = false
	log, err := f.log.Info(ctx)
	if err == nil {
		err = streams.CheckWhole(log)
	}
	if err != nil {
		return false, err
	}
	m, err := f.progress.Last(ctx, streams.FeedMark)
	if err != nil {
		return false, err
	}
	if f.saved, f.revision = (mark{}), sequenceOf(m); m != nil && json.Unmarshal(m.Data, &f.saved) != nil {
		f.saved = mark{}
	}
	info, err := f.stream.Info(ctx)
	if err != nil {
		return false, err
	}
	if f.end = info.State.LastSeq; f.saved.Feed > f.end {
		f.saved.Feed = 0 // the feed was deleted and made again
	}
	if f.last, err = f.newestMark(ctx, info.State.FirstSeq); err != nil || f.last.Position == 0 {
		return false, err
	}
	if m, err = f.log.Next(ctx, ">", f.last.Position); err != nil {
		return false, err
	}
	if m == nil || m.Sequence != f.last.Position {
		moved = log.State.LastSeq < f.last.Position // otherwise the event is lost, and its place is kept
	} else if e, err := events.Decode(m.Data); err == nil {
		moved = e.ID != f.last.ID
	}
	if moved {
		f.last.Position, err = f.search(ctx, log.State.LastSeq)
	}
	return moved, err
}

// newestMark looks back through the feed as far as the saved mark, past any
// message that no projector wrote.
func (f *feed) newestMark(ctx context.Context, first uint64) (mark, error) {
	for sequence := f.end; sequence > f.saved.Feed && sequence >= first; sequence-- {
		m, err := f.stream.Next(ctx, ">", sequence)
		if err != nil {
			return mark{}, err
		}
		if m == nil || m.Sequence != sequence {
			continue
		}
		position, err := strconv.ParseUint(m.Header.Get(headerPosition), 10, 64)
		if err != nil {
			continue
		}
		e, _ := events.Decode(m.Data) // one of a newer format has a position all the same
		return mark{Feed: sequence, Position: position, ID: e.ID, Time: e.Time}, nil
	}
	return f.saved, nil
}

// search returns the position of the last event announced, in a log that has
// been copied, restored or cut short. If that event is gone, it returns the
// position before the first that is younger.
func (f *feed) search(ctx context.Context, end uint64) (uint64, error) {
	found, younger := uint64(0), end+1
	err := f.log.Scan(ctx, end, func(m *streams.Message) {
		switch e, err := events.Decode(m.Data); {
		case err != nil:
		case e.ID == f.last.ID:
			found = m.Sequence
		case e.Time.After(f.last.Time):
			younger = min(younger, m.Sequence)
		}
	})
	if found == 0 {
		found, f.ahead = younger-1, younger > end
	}
	return found, err
}

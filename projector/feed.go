package projector

import (
	"context"
	"encoding/json"
	"fmt"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/sandstate/sandstate/events"
	"github.com/sandstate/sandstate/internal/streams"
	"github.com/sandstate/sandstate/schemas"
)

// headerPosition gives an announced event's stream sequence in the log.
const headerPosition = "Sandstate-Position"

// mark names the last event announced. Its JSON is stored at [streams.FeedMark], for
// when the feed has expired.
type mark struct {
	// Feed and Position are its sequences in the feed and in the log.
	Feed     uint64 `json:"feed"`
	Position uint64 `json:"position"`
	// ID and Time find it again in a log whose sequences have changed.
	ID   string    `json:"id"`
	Time time.Time `json:"time"`
}

type announcement struct {
	event    events.Event
	position uint64
}

// feed is one projector's knowledge of the feed. It may be stale, in which
// case the next announcement is refused.
type feed struct {
	stream, log, progress streams.Leader

	last mark
	end  uint64 // the feed's last sequence, whoever wrote it
	// ahead is set while the log has neither the last event announced nor a
	// younger one. It may be a copy that is still being made.
	ahead bool
	// saved is the stored mark, and revision its sequence in progress.
	saved    mark
	revision uint64
}

func newFeed(js jetstream.JetStream) feed {
	return feed{
		stream:   streams.Leader{JS: js, Stream: schemas.FeedStream},
		log:      streams.Leader{JS: js, Stream: schemas.LogStream},
		progress: streams.Leader{JS: js, Stream: streams.Progress},
	}
}

// announce publishes those of due that no projector has published yet.
func (f *feed) announce(ctx context.Context, due []announcement) error {
	for _, a := range due {
		for pause := time.Millisecond; a.position > f.last.Position; pause = min(2*pause, maxPause) {
			if f.ahead && !a.event.Time.After(f.last.Time) {
				f.last.Position, f.ahead = a.position, a.event.ID != f.last.ID
				break
			}
			err := f.publish(ctx, a)
			if isConflict(err) {
				err = f.catchUp(ctx, pause)
			}
			if err != nil {
				return fmt.Errorf("announce event %d of %s: %w", a.event.Sequence, a.event.Address, err)
			}
		}
	}
	return f.save(ctx)
}

func (f *feed) publish(ctx context.Context, a announcement) error {
	msg := nats.NewMsg(a.event.Address.FeedSubject(a.event.Type))
	msg.Data = a.event.JSON()
	msg.Header.Set("Content-Type", "application/cloudevents+json")
	msg.Header.Set(headerPosition, strconv.FormatUint(a.position, 10))
	sequence, err := f.stream.PublishAfter(ctx, msg, f.end)
	if err == nil {
		f.ahead = false
		f.end, f.last = sequence, mark{Feed: sequence, Position: a.position, ID: a.event.ID, Time: a.event.Time}
	}
	return err
}

// catchUp follows a lost race. The pause lets the winner get on undisturbed.
func (f *feed) catchUp(ctx context.Context, pause time.Duration) error {
	if err := sleep(ctx, pause); err != nil {
		return err
	}
	before := f.last.Position
	if _, err := f.locate(ctx); err != nil {
		return err
	}
	if f.last.Position < before {
		return schemas.Errorf(schemas.CodeUnavailable, "the feed has gone back from position %d to %d", before, f.last.Position)
	}
	return nil
}

// save stores the mark, unless a rival has stored one since this was located.
func (f *feed) save(ctx context.Context) error {
	for f.last.Feed > f.saved.Feed {
		data, err := json.Marshal(f.last)
		if err != nil {
			return err
		}
		revision, err := f.progress.Publish(ctx, &nats.Msg{Subject: streams.FeedMark, Data: data}, f.revision)
		if isConflict(err) {
			err = f.catchUp(ctx, time.Millisecond)
		} else if err == nil {
			f.saved, f.revision = f.last, revision
		}
		if err != nil {
			return fmt.Errorf("save the feed's position: %w", err)
		}
	}
	return nil
}

package events

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/google/uuid"
	"github.com/nats-io/nats.go"

	"github.com/sandstate/sandstate/internal/streams"
	"github.com/sandstate/sandstate/schemas"
)

// ErrConflict means that the view was not the newest, and nothing was stored.
var ErrConflict = errors.New("the log has moved on")

// Append stores e if v is still the aggregate's newest view, and returns the
// view after it. An event of type reset embeds that view's state, and readers
// start again from it whatever lies before.
//
// A publish that goes unanswered may have been stored, so Append keeps asking
// until it knows. Only when ctx ends first is the outcome unknown.
func (l *Log[S]) Append(ctx context.Context, v View[S], e Event) (View[S], error) {
	e.Address, e.Sequence, e.prevHash = v.chain.address, v.chain.sequence+1, v.chain.hash
	e.ID, e.Time, e.fold = uuid.NewString(), time.Now().UTC(), nil
	// apply must see the same text now as on every replay.
	e.RequestID, e.Actor = strings.ToValidUTF8(e.RequestID, "\uFFFD"), strings.ToValidUTF8(e.Actor, "\uFFFD")
	state, err := l.apply(v.State, e)
	if err != nil {
		return v, fmt.Errorf("apply %s: %w", e.Type, err)
	}
	if e.Sequence%foldEvery == 0 || e.Type == schemas.EventReset {
		if e.fold, err = fold(state); err != nil {
			return v, fmt.Errorf("fold state: %w", err)
		}
	}
	msg := nats.NewMsg(e.Address.LogSubject())
	if msg.Data, err = e.encode(); err != nil {
		return v, fmt.Errorf("encode %s: %w", e.Type, err)
	}
	next := chain{address: e.Address, sequence: e.Sequence, hash: hashOf(msg.Data), foldAt: v.chain.foldAt}
	msg.Header.Set("Content-Type", "application/cloudevents+json")
	msg.Header.Set(headerHash, next.hash)
	if next.foldAt != 0 {
		msg.Header.Set(headerFoldAt, strconv.FormatUint(next.foldAt, 10))
	}
	after := v.chain
	after.headLost = after.headLost && e.Type == schemas.EventReset
	if next.position, err = l.publish(ctx, after, msg); err != nil {
		return v, fmt.Errorf("append %s: %w", e.Type, err)
	}
	if e.fold != nil {
		next.foldAt = next.position
	}
	return View[S]{State: state, chain: next}, nil
}

// publish may send msg several times. The guard lets at most one copy in.
func (l *Log[S]) publish(ctx context.Context, after chain, msg *nats.Msg) (uint64, error) {
	doubt := false // whether an earlier copy may be stored
	last := after.position
	for pause := time.Millisecond; ; pause = min(2*pause, 500*time.Millisecond) {
		position, err := l.stream.Publish(ctx, msg, last)
		refusal, refused := errors.AsType[*streams.Conflict](err)
		switch {
		case err == nil:
			return position, nil
		case schemas.CodeOf(err) == schemas.CodeUnavailable:
			doubt = true
		case !refused && !doubt:
			return 0, err
		}
		winner, readErr := l.stream.Next(ctx, msg.Subject, after.position+1)
		switch {
		case readErr != nil:
		case winner != nil && bytes.Equal(winner.Data, msg.Data):
			return winner.Sequence, nil
		case winner != nil:
			return 0, ErrConflict
		case refused && after.headLost && refusal.Last > last:
			last = refusal.Last
		case refused && refusal.Settled:
			return 0, after.damage("the stream's last event is not event %d, yet none can be read after it", after.sequence)
		case !refused && schemas.CodeOf(err) != schemas.CodeUnavailable:
			return 0, err
		}
		select {
		case <-ctx.Done():
			return 0, schemas.Errorf(schemas.CodeUnavailable, "outcome unknown: %v", err)
		case <-time.After(pause):
		}
	}
}

package events

import (
	"encoding/json"
	"fmt"
	"sync"

	"github.com/klauspost/compress/zstd"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/sandstate/sandstate/internal/streams"
	"github.com/sandstate/sandstate/schemas"
)

// foldEvery is how often an event embeds the state, and so bounds a replay.
const foldEvery = 128

// maxFold bounds a folded state's JSON.
const maxFold = 8 << 20

// Log reads and appends the events of one kind of aggregate, whose state is S.
// It is safe for concurrent use.
type Log[S any] struct {
	stream streams.Leader
	apply  func(S, Event) (S, error)
}

// NewLog returns a log that folds events with apply, starting from the zero S.
// apply must be pure, must not change the state that it is given, and must
// cope with earlier events being absent, as they are in [Log.Salvage]. S must
// survive a round trip through JSON.
func NewLog[S any](js jetstream.JetStream, apply func(S, Event) (S, error)) *Log[S] {
	return &Log[S]{stream: streams.Leader{JS: js, Stream: schemas.LogStream}, apply: apply}
}

// View is an aggregate's state as of one event. It is a value: the methods of
// [Log] return new views, and leave the old ones valid.
type View[S any] struct {
	State S
	chain chain
}

// Start returns the view of an aggregate before its first event.
func (l *Log[S]) Start(address schemas.Address) View[S] {
	return View[S]{chain: chain{address: address}}
}

// Address names the aggregate.
func (v View[S]) Address() schemas.Address { return v.chain.address }

// Sequence is that of the last event folded, or zero.
func (v View[S]) Sequence() uint64 { return v.chain.sequence }

// Step folds the message that follows v into it, for those who read the stream
// themselves. position is the message's stream sequence. Damage is
// CodeCorrupt; the event is then still returned if it is whole in itself.
func (l *Log[S]) Step(v View[S], position uint64, header nats.Header, data []byte) (View[S], Event, error) {
	return l.step(v, &streams.Message{Sequence: position, Header: header, Data: data})
}

// step makes the best of a damaged log as well as reporting it.
func (l *Log[S]) step(v View[S], m *streams.Message) (View[S], Event, error) {
	e, damage := v.chain.advance(m)
	if e.Sequence == 0 {
		return v, e, damage
	}
	var state S
	var err error
	if e.fold != nil {
		state, err = unfold[S](e.fold)
	} else {
		state, err = l.apply(v.State, e)
	}
	switch {
	case schemas.CodeOf(err) == schemas.CodeIncompatible:
		return v, e, fmt.Errorf("event %d of %s: %w", e.Sequence, e.Address, err)
	case err != nil:
		return v, e, v.chain.damage("event %d does not apply: %v", e.Sequence, err)
	}
	v.State = state
	return v, e, damage
}

var (
	foldEncoder = sync.OnceValues(func() (*zstd.Encoder, error) {
		return zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(256<<10))
	})
	foldDecoder = sync.OnceValues(func() (*zstd.Decoder, error) {
		return zstd.NewReader(nil, zstd.WithDecoderMaxMemory(maxFold))
	})
)

func fold[S any](state S) ([]byte, error) {
	data, err := json.Marshal(state)
	if err != nil {
		return nil, err
	}
	if len(data) > maxFold {
		return nil, schemas.Errorf(schemas.CodeTooLarge, "the state is %d bytes and the limit is %d", len(data), maxFold)
	}
	enc, err := foldEncoder()
	if err != nil {
		return nil, err
	}
	return enc.EncodeAll(data, nil), nil
}

func unfold[S any](folded []byte) (state S, err error) {
	dec, err := foldDecoder()
	if err != nil {
		return state, err
	}
	data, err := dec.DecodeAll(folded, nil)
	if err != nil {
		return state, err
	}
	err = json.Unmarshal(data, &state)
	return state, err
}

package projector

import (
	"context"
	"encoding/json"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/sandstate/sandstate/events"
	"github.com/sandstate/sandstate/internal/protocol"
	"github.com/sandstate/sandstate/internal/run"
	"github.com/sandstate/sandstate/internal/sandbox"
	"github.com/sandstate/sandstate/internal/streams"
	"github.com/sandstate/sandstate/internal/table"
	"github.com/sandstate/sandstate/internal/volume"
	"github.com/sandstate/sandstate/schemas"
)

// kinds knows how to read every kind of aggregate.
type kinds struct {
	buckets map[string]bucket // by kind
	// rest checks the chain of a kind that has no bucket, and folds nothing.
	rest kind
}

// newKinds is the one place that lists the kinds with a bucket.
func newKinds(js jetstream.JetStream) kinds {
	return kinds{
		buckets: map[string]bucket{
			schemas.KindSandbox: newBucket(js, schemas.SandboxBucket, &model[sandbox.State]{
				log:      events.NewLog(js, sandbox.Apply),
				describe: func(s sandbox.State, a schemas.Address) any { return s.Describe(a) },
			}),
			schemas.KindVolume: newBucket(js, schemas.VolumeBucket, &model[volume.State]{
				log:      events.NewLog(js, volume.Apply),
				describe: func(s volume.State, a schemas.Address) any { return s.Describe(a) },
			}),
			schemas.KindRun: newBucket(js, schemas.RunBucket, &model[run.State]{
				log:      events.NewLog(js, run.Apply),
				describe: func(s run.State, a schemas.Address) any { return s.Describe(a) },
			}),
			schemas.KindStore: newBucket(js, schemas.StoreBucket, &model[table.State]{log: events.NewLog(js, table.Apply), describe: table.State.Describe}),
			schemas.KindDrive: newBucket(js, schemas.DriveBucket, &model[table.State]{log: events.NewLog(js, table.Apply), describe: table.State.Describe}),
		},
		rest: &model[json.RawMessage]{
			log: events.NewLog(js, func(json.RawMessage, events.Event) (json.RawMessage, error) { return nil, nil }),
		},
	}
}

func (k kinds) of(address schemas.Address) kind {
	if b, ok := k.buckets[address.Kind]; ok {
		return b.kind
	}
	return k.rest
}

// kind is an [events.Log] of any type of state.
type kind interface {
	start(schemas.Address) view
	loadPosition(ctx context.Context, address schemas.Address, position uint64) (view, events.Event, error)
	// load returns the newest view, or the damage and what can be salvaged.
	load(ctx context.Context, address schemas.Address) (v view, damage string, err error)
}

// view is an [events.View] of any type of state.
type view interface {
	Address() schemas.Address
	Sequence() uint64
	step(*streams.Message) (view, events.Event, error)
	// value is the JSON for KV. It has a sequence field, and may be given a damage field.
	value() ([]byte, error)
}

type model[S any] struct {
	log      *events.Log[S]
	describe func(S, schemas.Address) any
}

func (m *model[S]) start(address schemas.Address) view {
	return modelView[S]{m.log.Start(address), m}
}

func (m *model[S]) loadPosition(ctx context.Context, address schemas.Address, position uint64) (view, events.Event, error) {
	v, e, err := m.log.LoadPosition(ctx, address, position)
	return modelView[S]{v, m}, e, err
}

func (m *model[S]) load(ctx context.Context, address schemas.Address) (_ view, damage string, _ error) {
	v, err := m.log.Load(ctx, address)
	if schemas.CodeOf(err) == schemas.CodeCorrupt {
		v, damage, err = m.log.Salvage(ctx, address)
	}
	return modelView[S]{v, m}, damage, err
}

type modelView[S any] struct {
	events.View[S]
	model *model[S]
}

func (v modelView[S]) step(m *streams.Message) (view, events.Event, error) {
	next, e, err := v.model.log.Step(v.View, m.Sequence, m.Header, m.Data)
	return modelView[S]{next, v.model}, e, err
}

func (v modelView[S]) value() ([]byte, error) {
	return protocol.Marshal(v.model.describe(v.State, v.Address()))
}

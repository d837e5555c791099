package table

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/sandstate/sandstate/events"
	"github.com/sandstate/sandstate/internal/codec"
	"github.com/sandstate/sandstate/internal/failpoint"
	"github.com/sandstate/sandstate/internal/lsm"
	"github.com/sandstate/sandstate/internal/protocol"
	"github.com/sandstate/sandstate/internal/tag"
	"github.com/sandstate/sandstate/schemas"
)

// keyLife is how long an idempotency key is remembered, at least.
const keyLife = 24 * time.Hour

// Cause is the command behind a change.
type Cause struct {
	RequestID string          `msgpack:"request_id"`
	Actor     string          `msgpack:"actor"`
	Sandbox   *schemas.Writer `msgpack:"sandbox"`
	// Key is set for the change that settles the command.
	Key *schemas.Key `msgpack:"key"`
}

// Unkeyed returns the cause of a change that does not settle the command.
func (c Cause) Unkeyed() Cause {
	c.Key = nil
	return c
}

// Tx is one try at a change. Its reads see its own writes.
type Tx struct {
	View
	Cause
	// Revision is the sequence that its event is going to have.
	Revision uint64
	Now      time.Time

	rows      []*lsm.Row
	eventType string
	common    *schemas.TableEvent
	data      any
}

// Put writes a row.
func (tx *Tx) Put(rows ...*lsm.Row) { tx.rows, tx.Tree = append(tx.rows, rows...), tx.With(rows...) }

// Delete removes rows.
func (tx *Tx) Delete(r lsm.Range) { tx.Put(new(r.Deletion())) }

// Announce says which event makes the change. common is a part of data, and is filled
// in. A transaction that announces nothing changes nothing.
func (tx *Tx) Announce(eventType string, data any, common *schemas.TableEvent) {
	tx.eventType, tx.data, tx.common = eventType, data, common
}

// Upload is when objects for a table began to be stored.
type Upload struct {
	Born     uint64 `msgpack:"born"`
	Sequence uint64 `msgpack:"sequence"`
}

// Upload returns the owner tag for objects that a later transaction is to name.
func (v *View) Upload() (Upload, string) {
	return Upload{v.State.Born, v.Sequence()}, tag.Claim(v.Address(), v.State.Born, v.Sequence())
}

// CheckUpload fails if a collection may have taken an upload's objects.
func (v *View) CheckUpload(u Upload) error {
	if u.Born != v.State.Born || u.Sequence < v.State.Settled {
		return schemas.Errorf(schemas.CodeInterrupted, "the upload stood still for longer than the hosts' --gc-grace, or its %s was replaced: send it again", v.Address().Kind)
	}
	return nil
}

// outcome is the value of an idempotency key's row.
type outcome[T any] struct {
	Verb   string `msgpack:"verb"`
	Digest string `msgpack:"digest"`
	Result T      `msgpack:"result"`
}

// Outcome returns the result of the transaction that settled a command, or nil.
func Outcome[T any](ctx context.Context, v *View, cause Cause) (*T, error) {
	if cause.Key == nil {
		return nil, nil
	}
	row, err := v.Get(ctx, "i"+cause.Key.Hash)
	if row == nil {
		return nil, err
	}
	var first outcome[T]
	if err := codec.Unmarshal(row.Value, &first); err != nil || first.Verb != cause.Key.Verb || first.Digest != cause.Key.Digest {
		return nil, schemas.Errorf(schemas.CodeConflict,
			"this idempotency key was used for another request on %s %q: give each request its own", v.Address().Kind, v.Address().Name)
	}
	return &first.Result, nil
}

// Commit makes the change that decide describes, once for the cause's key, on a table
// that exists. decide runs again whenever its view was not the newest. T goes in msgpack.
func Commit[T any](ctx context.Context, t *Tables, address schemas.Address, cause Cause, decide func(*Tx) (T, error)) (result T, err error) {
	h := t.handle(address)
	if err := t.throttle(ctx, h); err != nil {
		return result, err
	}
	defer t.indexIfDue(h)
	err = t.transact(ctx, h, cause, func(tx *Tx) (err error) {
		result = *new(T)
		if err := tx.State.CheckExists(address); err != nil {
			return err
		}
		if first, err := Outcome[T](ctx, &tx.View, cause); first != nil || err != nil {
			if first != nil {
				result = *first
			}
			return err
		}
		if result, err = decide(tx); err == nil {
			err = h.checkRoom(tx)
		}
		if err != nil || cause.Key == nil || tx.eventType == "" {
			return err
		}
		value, err := codec.Marshal(outcome[T]{cause.Key.Verb, cause.Key.Digest, result})
		tx.Put(&lsm.Row{Key: "i" + cause.Key.Hash, Value: value, Expires: tx.Now.Add(keyLife).Unix()})
		return err
	})
	return result, advise(address, err)
}

// transact first tries the view at hand. That saves a read, and only an append can
// show that the view was the newest.
func (t *Tables) transact(ctx context.Context, h *handle, cause Cause, decide func(*Tx) error) (err error) {
	release, err := h.take(ctx)
	if err != nil {
		return err
	}
	defer release()
	v := h.seen.Load()
	for fresh, damaged := false, 0; ; fresh = true {
		if fresh || !v.State.Exists() {
			v, err = t.look(ctx, h)
			fresh = true
		}
		tx := &Tx{View: *v, Cause: cause, Revision: v.Sequence() + 1, Now: time.Now().UTC()}
		if err == nil {
			err = decide(tx)
		}
		if err == nil && tx.eventType != "" {
			if err = t.append(ctx, h, v, tx); !errors.Is(err, events.ErrConflict) && schemas.CodeOf(err) != schemas.CodeCorrupt {
				return err
			}
		}
		if schemas.CodeOf(err) == schemas.CodeCorrupt {
			if damaged++; damaged == looks {
				return err
			}
		} else if fresh && !errors.Is(err, events.ErrConflict) {
			return err
		}
	}
}

func (t *Tables) append(ctx context.Context, h *handle, old *View, tx *Tx) (err error) {
	var refs []string
	if len(tx.rows) > 0 {
		plain := []byte{lsm.Version}
		for _, r := range tx.rows {
			plain, refs = r.Append(plain), append(refs, r.Objects...)
		}
		if tx.common.Rows, err = t.vault.Encrypt(ctx, tx.State.Secret, nil, plain); err != nil {
			return err
		}
	}
	if tx.common.UID == "" {
		tx.common.UID = tx.State.UID
	}
	head, err := t.store(ctx, old.View, tx.Cause, tx.eventType, tx.data, tx.common, refs)
	if err != nil {
		return err
	}
	failpoint.Reach("table-appended")
	v := &View{View: head, Tree: tx.Tree, tail: &batch{head.Sequence(), tx.rows, old.tail}}
	if tx.common.Index != nil || !head.State.Exists() {
		v.View = old.View
		if v, err = t.advance(ctx, v, head, []events.Event{}); err != nil {
			return nil // the event stands, and the next look tries again
		}
	}
	h.show(old, v)
	return nil
}

// store appends an event whose data has common in it.
func (t *Tables) store(ctx context.Context, v events.View[State], cause Cause, eventType string, data any, common *schemas.TableEvent, refs []string) (events.View[State], error) {
	if common.Sandbox = cause.Sandbox; common.Secret != "" {
		refs = append(refs, common.Secret)
	}
	if common.Index != nil {
		for _, s := range common.Index.Segments {
			refs = append(refs, s.Layer)
		}
	}
	slices.Sort(refs)
	body, err := protocol.Marshal(data)
	if err == nil {
		err = t.Fenced()
	}
	if err != nil {
		return v, err
	}
	return t.Log.Append(ctx, v, events.Event{Type: eventType, Data: body, RequestID: cause.RequestID, Actor: cause.Actor, Refs: slices.Compact(refs)})
}

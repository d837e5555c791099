package runner

import (
	"context"
	"errors"

	"github.com/sandstate/sandstate/events"
	"github.com/sandstate/sandstate/internal/failpoint"
	"github.com/sandstate/sandstate/internal/run"
	"github.com/sandstate/sandstate/internal/runlog"
	"github.com/sandstate/sandstate/internal/sandbox"
	"github.com/sandstate/sandstate/internal/seal"
	"github.com/sandstate/sandstate/internal/tag"
	"github.com/sandstate/sandstate/schemas"
)

// turn is one decision, on one view of a run.
type turn struct {
	*job
	runlog.View
	ctx  context.Context
	name string
}

// on returns a turn that only reads.
func (j *job) on(ctx context.Context, v runlog.View) *turn {
	return &turn{job: j, View: v, ctx: ctx, name: v.Address().Name}
}

// read returns a turn on the newest view, that only reads.
func (j *job) read(ctx context.Context) (*turn, error) {
	v, err := j.look(ctx, j.handle)
	return j.on(ctx, v), err
}

// decide runs f on the newest view, and again whenever its append meets a conflict.
func decide[T any](ctx context.Context, j *job, f func(*turn) (T, error)) (reply T, err error) {
	return decideFrom(ctx, j, false, f)
}

// decideFrom is decide that may first try the view at hand. That saves a read,
// and only an append can show that the view was the newest.
func decideFrom[T any](ctx context.Context, j *job, atHand bool, f func(*turn) (T, error)) (reply T, err error) {
	select {
	case j.handle.lock <- struct{}{}:
		defer func() { <-j.handle.lock }()
	case <-ctx.Done():
		return reply, ctx.Err()
	}
	ctx, cancel := context.WithTimeout(ctx, tag.NextPatience)
	defer cancel()
	for ; ; atHand = false {
		t := j.on(ctx, j.handle.seen.Load().View)
		if !atHand {
			if t, err = j.read(ctx); err != nil {
				return reply, err
			}
		}
		before := t.Sequence()
		if reply, err = f(t); !errors.Is(err, events.ErrConflict) && (!atHand || t.Sequence() != before) {
			return reply, err
		}
		if !atHand && failpoint.Planted("trust-old-view") { // the next try would be on the same view
			return reply, errors.New("the view is stale")
		}
	}
}

// act is decide for what has no reply.
func (j *job) act(ctx context.Context, f func(*turn) error) error {
	_, err := decide(ctx, j, func(t *turn) (struct{}, error) { return struct{}{}, f(t) })
	return err
}

// steer is decide for a keyed command whose reply is the run.
func (j *job) steer(ctx context.Context, f func(*turn) error) (schemas.Run, error) {
	return decide(ctx, j, func(t *turn) (schemas.Run, error) {
		if then, settled, err := t.firstUse(); settled {
			return then.Describe(t.Address()), err
		}
		err := f(t)
		return t.State.Describe(t.Address()), err
	})
}

// firstUse returns the state after the event that has settled the command, if any has.
func (t *turn) firstUse() (then run.State, settled bool, err error) {
	key := t.Cause.Key
	use, found := t.State.Keys.Find(key.Hash)
	if !found {
		return then, false, nil
	}
	// Once the secret is erased, the key alone has to do.
	digest := use.Key.Digest
	if digest != "" && t.State.Exists() && use.Sequence >= t.State.Born {
		digest, err = t.ring().Sign(t.ctx, key.Digest)
	}
	switch {
	case err != nil:
		return then, true, err
	case use.Key.Verb != key.Verb || use.Key.Digest != digest:
		return then, true, schemas.Errorf(schemas.CodeConflict,
			"this idempotency key was used for another %s on run %q: give each request its own", use.Key.Verb, t.name)
	case use.Sequence == t.Sequence():
		return t.State, true, nil
	}
	v, err := t.Log.LoadAt(t.ctx, t.Address(), use.Sequence)
	return v.State, true, err
}

// append stores a change that does not settle a keyed command.
func (t *turn) append(change run.Change) error { return t.store(change, t.Cause.Unkeyed()) }

// conclude stores the change that settles the command. The request's digest is
// signed, since a guess at a secret could be checked against a plain one.
func (t *turn) conclude(change run.Change, ring seal.Ring) (err error) {
	cause, key := t.Cause, *t.Cause.Key
	if cause.Key = &key; len(ring.Secrets) == 0 {
		key.Digest = ""
	} else if key.Digest, err = ring.Sign(t.ctx, key.Digest); err != nil {
		return err
	}
	return t.store(change, cause)
}

func (t *turn) store(change run.Change, cause sandbox.Cause) error {
	e, err := change.Event(cause)
	if err == nil {
		err = t.Host.Fenced()
	}
	if err != nil {
		return err
	}
	old := t.handle.seen.Load()
	if t.View, err = t.Log.Append(t.ctx, t.View, e); err == nil {
		t.handle.show(old, t.View)
	}
	return err
}

// block appends a change that blocks the run, and returns the error that tells a
// worker so.
func (t *turn) block(change run.Change) error {
	if t.State.Block == nil && !t.State.Status.Finished() {
		if err := t.append(change); err != nil {
			return err
		}
	}
	return schemas.Errorf(schemas.CodeInterrupted, "run %q is blocked: %s", t.name, change.Data.Detail)
}

// fire appends an event for each timer whose time has come.
func (t *turn) fire() error {
	for change := t.State.Fire(now()); change != nil; change = t.State.Fire(now()) {
		if err := t.store(*change, sandbox.Cause{}); err != nil {
			return err
		}
	}
	return nil
}

func (t *turn) ring() seal.Ring { return seal.Ring{Vault: t.vault, Secrets: t.State.Secrets()} }

// next tags an upload for the turn's next event.
func (t *turn) next() string { return tag.Next(t.Address(), t.Sequence()) }

// seal stores v for the turn's next event.
func (t *turn) seal(v any) (*schemas.Payload, error) { return t.ring().Seal(t.ctx, t.next(), v) }

package table

import (
	"cmp"
	"context"
	"errors"

	"github.com/google/uuid"

	"github.com/sandstate/sandstate/events"
	"github.com/sandstate/sandstate/internal/tag"
	"github.com/sandstate/sandstate/schemas"
)

// decision is about a table as a whole. It returns the event to append, if any.
type decision func(ctx context.Context, head events.View[State], damage string) (eventType string, d schemas.TableEvent, err error)

// steer decides on the log alone, which it salvages if that is damaged or thorough is set.
// It returns the state after the event that settles the command.
func (t *Tables) steer(ctx context.Context, address schemas.Address, cause Cause, thorough bool, decide decision) (State, error) {
	for try := 0; ; try++ {
		if try == 1 { // writers are quicker, and would win every time
			release, err := t.handle(address).take(ctx)
			if err != nil {
				return State{}, err
			}
			defer release()
		}
		head, err := t.Log.Load(ctx, address)
		var damage string
		if schemas.CodeOf(err) == schemas.CodeCorrupt || (err == nil && thorough) {
			head, damage, err = t.Log.Salvage(ctx, address)
		}
		if err != nil {
			return State{}, err
		}
		if cause.Key != nil {
			if use, found := head.State.Keys.Find(cause.Key.Hash); found && use.Key.Verb != cause.Key.Verb {
				return State{}, schemas.Errorf(schemas.CodeConflict,
					"this idempotency key was used for another %s on %s %q: give each request its own", use.Key.Verb, address.Kind, address.Name)
			} else if found {
				then, err := t.Log.LoadAt(ctx, address, use.Sequence)
				return then.State, err
			}
		}
		eventType, d, err := decide(ctx, head, damage)
		if err != nil || eventType == "" {
			return head.State, err
		}
		d.UID, d.Idempotency = cmp.Or(d.UID, head.State.UID), cause.Key
		if head, err = t.store(ctx, head, cause, eventType, &d, &d, nil); !errors.Is(err, events.ErrConflict) {
			return head.State, err
		}
	}
}

// Create makes an empty table. One that exists is CodeAlreadyExists.
func (t *Tables) Create(ctx context.Context, address schemas.Address, cause Cause) (State, error) {
	ctx, cancel := context.WithTimeout(ctx, tag.NextPatience)
	defer cancel()
	return t.steer(ctx, address, cause, false, func(ctx context.Context, head events.View[State], damage string) (_ string, d schemas.TableEvent, err error) {
		switch {
		case damage != "":
			return "", d, advise(address, schemas.Errorf(schemas.CodeCorrupt, "%s", damage))
		case head.State.Exists():
			return "", d, schemas.Errorf(schemas.CodeAlreadyExists, "%s %q already exists", address.Kind, address.Name)
		}
		d.UID, d.Index = uuid.NewString(), &schemas.Index{Through: head.Sequence() + 1}
		d.Secret, err = t.vault.NewSecret(ctx, tag.Next(address, head.Sequence()))
		return schemas.EventCreated, d, err
	})
}

// Remove deletes a table, however damaged it is.
func (t *Tables) Remove(ctx context.Context, address schemas.Address, cause Cause) (State, error) {
	defer t.handles.Remove(address) // its rows leave this host's memory
	return t.steer(ctx, address, cause, false, func(_ context.Context, head events.View[State], damage string) (string, schemas.TableEvent, error) {
		t.vault.Forget(head.State.Secret)
		if damage != "" {
			return schemas.EventReset, schemas.TableEvent{Detail: damage}, nil
		}
		return schemas.EventDeleted, schemas.TableEvent{}, head.State.CheckExists(address)
	})
}

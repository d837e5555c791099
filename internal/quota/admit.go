package quota

import (
	"context"
	"errors"
	"time"

	"github.com/sandstate/sandstate/events"
	"github.com/sandstate/sandstate/internal/sandbox"
	"github.com/sandstate/sandstate/schemas"
)

// Refusal marks a CodeNoCapacity that is the namespace's, which every host would give.
type Refusal struct{ Err error }

func (r Refusal) Error() string { return r.Err.Error() }

func (r Refusal) Unwrap() error { return r.Err }

// Ticket is room that has been set aside. The zero value stands for a claim that needs none.
type Ticket struct {
	namespace string
	admission schemas.Admission
	born      bool
	// issued is no later than the admission.
	issued time.Time
}

// Admit must precede the claim that is to follow s, and [Keeper.Confirm] must follow
// that claim. Either fails with a [Refusal] if the sandbox does not fit.
func (k *Keeper) Admit(ctx context.Context, address schemas.Address, s sandbox.State, memory schemas.Size) (Ticket, error) {
	// A recovery and a move have their room. A start that died is asked again, since the
	// sandbox may have been given more memory since.
	if s.Status == schemas.StateRunning || s.Destination != "" {
		return Ticket{}, nil
	}
	t := Ticket{address.Namespace, schemas.Admission{Sandbox: address.Name, After: s.Sequence, Memory: memory}, !s.Exists(), k.now()}
	return t, k.admit(ctx, t)
}

// Confirm admits a claim again if it came so late, as after an outage, that its room may
// have been given away. The VM must not start before it has passed.
func (k *Keeper) Confirm(ctx context.Context, t Ticket) error {
	// The other half allows for clocks that differ.
	if t.issued.IsZero() || k.now().Sub(t.issued) < admissionLife/2 {
		return nil
	}
	return k.admit(ctx, t)
}

func (k *Keeper) admit(ctx context.Context, t Ticket) error {
	a := k.account(t.namespace)
	// Starts take turns only in a namespace that limits them.
	if known, _ := a.known(); !known.State.limitsStarts() {
		if v, err := k.fresh(ctx, a); err != nil || !v.State.limitsStarts() {
			return err
		}
	}
	a.admitting.Lock()
	defer a.admitting.Unlock()
	for {
		// The quota is read before the count, so that whatever is admitted later refuses this append.
		v, err := k.fresh(ctx, a)
		if err != nil || !v.State.limitsStarts() {
			return err
		}
		others, err := k.used(ctx, a, v, t.admission.Sandbox)
		if err != nil {
			return err
		}
		if err := v.State.refusal(t.namespace, others, t.admission.Memory, t.born); err != nil {
			return Refusal{err}
		}
		err = k.Append(ctx, v, events.Event{Type: schemas.EventAdmitted}, schemas.QuotaEvent{Admitted: &t.admission})
		if !errors.Is(err, events.ErrConflict) {
			return err
		}
	}
}

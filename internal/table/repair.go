package table

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sandstate/sandstate/events"
	"github.com/sandstate/sandstate/internal/lsm"
	"github.com/sandstate/sandstate/internal/tag"
	"github.com/sandstate/sandstate/schemas"
)

// Repair checks a table's log and index, and leaves a sound one as it is. It makes a
// damaged index again from the log. Damage to the log costs nothing if the index covers
// it. Otherwise the table goes back to before it, since later rows rest on the lost ones.
func (t *Tables) Repair(ctx context.Context, address schemas.Address, cause Cause) (State, error) {
	return t.steer(ctx, address, cause, true, func(ctx context.Context, head events.View[State], damage string) (_ string, d schemas.TableEvent, err error) {
		s := head.State
		switch {
		case !s.Exists() && damage != "":
			return "", d, schemas.Errorf(schemas.CodeCorrupt, "%s, and no %s can be made out: `sandstate %[2]s rm %s` frees the name", damage, address.Kind, address.Name)
		case !s.Exists():
			return "", d, s.CheckExists(address)
		}
		// A host that has the secret in memory would not notice that no other can read it.
		if err := t.Store.Verify(ctx, s.Secret); schemas.CodeOf(err) == schemas.CodeCorrupt {
			return "", d, fmt.Errorf("its secret cannot be made again, and only `sandstate %s rm %s` gets past that: %w", address.Kind, address.Name, err)
		} else if err != nil {
			return "", d, err
		}
		r := &rebuild{Tables: t, head: head, owner: tag.Claim(address, s.Born, head.Sequence()), through: s.Index.Through}
		var found []string
		if err := r.openIndex(ctx); schemas.CodeOf(err) == schemas.CodeCorrupt {
			found = append(found, err.Error())
			if err := r.remakeIndex(ctx); err != nil {
				return "", d, fmt.Errorf("its index is damaged, and cannot be made again: %w", err)
			}
		} else if err != nil {
			return "", d, err
		} else if damage == "" {
			return "", d, r.catchUp(ctx, head.Sequence(), false)
		}
		outcome := "no change is lost"
		if err := r.catchUp(ctx, head.Sequence(), true); schemas.CodeOf(err) == schemas.CodeCorrupt && damage != "" {
			d.Lost = &schemas.Gap{From: r.through + 1, To: head.Sequence()}
			outcome = fmt.Sprintf("events %d to %d are given up", d.Lost.From, d.Lost.To)
		} else if err != nil {
			return "", d, err
		}
		d.Detail = strings.Join(slices.DeleteFunc(append(found, damage, outcome), func(s string) bool { return s == "" }), "; ")
		segments, err := r.flush(ctx)
		d.Index = &schemas.Index{Through: head.Sequence() + 1, Segments: segments}
		return schemas.EventReset, d, err
	})
}

// rebuild is a tree as of an event.
type rebuild struct {
	*Tables
	head    events.View[State]
	owner   string
	tree    lsm.Tree
	through uint64
}

// openIndex reads all of it.
func (r *rebuild) openIndex(ctx context.Context) (err error) {
	for _, s := range r.head.State.Index.Segments {
		if err := r.Store.Verify(ctx, s.Layer); err != nil {
			return err
		}
	}
	r.tree, err = r.tree.Open(ctx, r.Store, r.head.State.Index.Segments)
	return err
}

// remakeIndex replays the log from its start, but for what earlier repairs gave up.
func (r *rebuild) remakeIndex(ctx context.Context) error {
	s := r.head.State
	r.tree, r.through = lsm.Tree{}, s.Born
	for _, gap := range s.Lost {
		if err := r.catchUp(ctx, gap.From-1, true); err != nil {
			return err
		}
		r.through = gap.To
	}
	return r.catchUp(ctx, s.Index.Through, true)
}

// catchUp reads events, and with apply set takes their rows.
func (r *rebuild) catchUp(ctx context.Context, through uint64, apply bool) error {
	return r.replay(ctx, r.head.Address(), r.through, through, func(e events.Event) error {
		rows, err := r.rowsOf(ctx, r.head.State, e)
		if err != nil || !apply {
			return err
		}
		if r.tree, r.through = r.tree.With(rows...), e.Sequence; e.Sequence%indexEvents == 0 {
			_, err = r.flush(ctx)
		}
		return err
	})
}

func (r *rebuild) flush(ctx context.Context) ([]schemas.Segment, error) {
	segments, err := r.tree.Flush(ctx, r.Store, r.owner, time.Now())
	if err == nil {
		r.tree, err = r.tree.Open(ctx, r.Store, segments)
	}
	return segments, err
}

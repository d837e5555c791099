package runlog

import (
	"context"

	"github.com/sandstate/sandstate/schemas"
)

// Index finds the steps that have ended in one run's history. It reads each event
// once. Its zero value is empty, and it is not safe for concurrent use.
type Index struct {
	uid   string
	read  Place
	ended map[string]Place
	// firstWait gives the id of the first wait for each signal.
	firstWait map[string]string
	// near holds the steps around the last one found, since a replay goes in order.
	near map[string]schemas.StepEvent
}

// Size estimates its memory, in bytes.
func (x *Index) Size() int { return 256 + 96*len(x.ended) + 192*len(x.firstWait) + 1024*len(x.near) }

func (x *Index) catchUp(ctx context.Context, log *Log, v View) error {
	if x.uid != v.State.UID || (x.read.Stretch == len(v.State.Ancestors) && x.read.Sequence > v.Sequence()) {
		*x = Index{uid: v.State.UID, ended: map[string]Place{}, firstWait: map[string]string{}}
	}
	for r, err := range Walk(ctx, log, v, x.read) {
		if err != nil {
			return err
		}
		x.read = r.Place
		step := r.Data.Step
		if step == nil {
			continue
		}
		if step.State.Ended() {
			x.ended[step.ID] = r.Place
		}
		if step.Kind == schemas.StepWait && x.firstWait[step.Name] == "" {
			x.firstWait[step.Name] = step.ID
		}
	}
	return nil
}

// Ended returns the step with an id, or nil if no event has ended it.
func (x *Index) Ended(ctx context.Context, log *Log, v View, id string) (*schemas.StepEvent, error) {
	if err := x.catchUp(ctx, log, v); err != nil {
		return nil, err
	}
	place, found := x.ended[id]
	if !found {
		return nil, nil
	}
	if _, near := x.near[id]; !near {
		x.near = map[string]schemas.StepEvent{}
		for r, err := range Walk(ctx, log, v, Place{place.Stretch, place.Sequence - 1}) {
			if err != nil {
				return nil, err
			}
			if step := r.Data.Step; step != nil && step.State.Ended() {
				x.near[step.ID] = *step
			}
			if r.Place.Stretch > place.Stretch || r.Sequence >= place.Sequence+pageSize-1 {
				break
			}
		}
	}
	return new(x.near[id]), nil
}

// FirstWait returns the id of the first wait for a signal, or "".
func (x *Index) FirstWait(ctx context.Context, log *Log, v View, signal string) (string, error) {
	err := x.catchUp(ctx, log, v)
	return x.firstWait[signal], err
}

// Package runlog reads a run's history: the stretches of other runs' logs that a
// fork starts with, and then its own.
package runlog

import (
	"context"
	"encoding/json"
	"iter"
	"slices"

	"github.com/sandstate/sandstate/events"
	"github.com/sandstate/sandstate/internal/run"
	"github.com/sandstate/sandstate/schemas"
)

const pageSize = 500

// Log is the log of runs.
type Log = events.Log[run.State]

// View is a run as of one event.
type View = events.View[run.State]

// Place is where an event is in a history. The zero one lies before all.
type Place struct {
	// Stretch indexes the run's ancestors, and is their number for its own log.
	Stretch  int
	Sequence uint64
}

// Record is an event of a history.
type Record struct {
	events.Event
	Place Place
	Data  schemas.RunEvent
}

// Stretches lists the parts of v's history.
func Stretches(v View) []schemas.Ancestor {
	s := v.State
	own := schemas.Ancestor{RunOrigin: schemas.RunOrigin{Run: v.Address().Name, UID: s.UID}, From: s.Born, Through: s.Sequence, Secret: s.Secret}
	return append(slices.Clip(s.Ancestors), own)
}

// Walk yields the checked events after a place, as far as v. An error is the last
// thing that it yields.
func Walk(ctx context.Context, log *Log, v View, after Place) iter.Seq2[Record, error] {
	return func(yield func(Record, error) bool) {
		for i, stretch := range Stretches(v) {
			last := stretch.From - 1
			if i < after.Stretch {
				continue
			} else if i == after.Stretch {
				last = max(last, after.Sequence)
			}
			address := run.Address(v.Address().Namespace, stretch.Run)
			for last < stretch.Through {
				page, _, err := log.Read(ctx, address, last, int(min(stretch.Through-last, pageSize)))
				if err == nil && len(page) == 0 {
					err = missing(address, last+1)
				}
				if err != nil {
					yield(Record{}, err)
					return
				}
				for _, e := range page {
					r := Record{Event: e, Place: Place{i, e.Sequence}}
					// A reset hides damage from Read, and a history cannot do without what that took.
					if last++; e.Sequence != last || json.Unmarshal(e.Data, &r.Data) != nil || r.Data.UID != stretch.UID {
						yield(Record{}, missing(address, last))
						return
					}
					if !yield(r, nil) {
						return
					}
				}
			}
		}
	}
}

func missing(address schemas.Address, sequence uint64) error {
	return schemas.Errorf(schemas.CodeCorrupt, "the log of run %s/%s is damaged: event %d is missing", address.Namespace, address.Name, sequence)
}

package collect

import (
	"context"

	"github.com/sandstate/sandstate/internal/runlog"
)

// run adds all that a run's history names, since a fork may start at any step.
// old, if it is of the same run, saves reading that history again.
func (c *Collector) run(ctx context.Context, v runlog.View, old, e *entry, reach *Reach) error {
	s := v.State
	if e.exists, e.uid, e.epoch = s.Exists(), s.UID, s.Claim.Epoch; !s.Exists() {
		return nil
	}
	if reach.add(s.Secrets()...); !s.Objects {
		return nil
	}
	var after runlog.Place
	if old != nil && old.exists && old.uid == s.UID && old.damage == nil && old.sequence <= s.Sequence {
		reach.add(old.needs...)
		after = runlog.Place{Stretch: len(s.Ancestors), Sequence: old.sequence}
	}
	for r, err := range runlog.Walk(ctx, c.Runs, v, after) {
		if err == nil && r.Data.Sandbox != nil {
			err = reach.Snapshot(ctx, r.Data.Sandbox.Snapshot)
		}
		if err != nil {
			return err
		}
		reach.add(r.Refs...)
	}
	return nil
}

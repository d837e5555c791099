package collect

import (
	"context"
	"math"

	"github.com/sandstate/sandstate/internal/tag"
	"github.com/sandstate/sandstate/objectstore"
	"github.com/sandstate/sandstate/schemas"
)

// table adds all that the rows of a store or a drive name. Its birth is the epoch of its uploads.
func (c *Collector) table(ctx context.Context, address schemas.Address, e *entry, count uint64, reach *Reach) error {
	v, err := load(ctx, c.Tables.Log, address, e, count)
	if err != nil {
		return err
	}
	e.exists, e.epoch, e.settled = v.State.Exists(), v.State.Born, v.State.Settled
	ids, due, err := c.Tables.Needs(ctx, v)
	reach.add(ids...)
	e.due = due
	return err
}

// sweep has tables make the deletions that are due, and give up the uploads that have
// stood still for the grace. It reports whether it has tried anything.
func (c *Collector) sweep(ctx context.Context, p prefix, objects []objectstore.Object) (tried bool) {
	type ages struct{ pastOld, firstYoung uint64 }
	uploads := map[tag.Tag]*ages{}
	for _, o := range objects {
		t, _ := tag.Parse(o.Owner)
		of := tag.Tag{Aggregate: t.Aggregate, Epoch: t.Epoch}
		if uploads[of] == nil {
			uploads[of] = &ages{firstYoung: math.MaxUint64}
		}
		if a := uploads[of]; p.now.Sub(o.Written) < c.Grace {
			a.firstYoung = min(a.firstYoung, t.Sequence)
		} else {
			a.pastOld = max(a.pastOld, t.Sequence+1)
		}
	}
	for address, e := range p.entries {
		if (address.Kind != schemas.KindStore && address.Kind != schemas.KindDrive) || !e.exists {
			continue
		}
		settled := e.settled
		if a := uploads[tag.Tag{Aggregate: tag.Of(address), Epoch: e.epoch}]; a != nil {
			settled = min(a.pastOld, a.firstYoung)
		}
		if settled <= e.settled && (e.due.IsZero() || e.due.After(p.now)) {
			continue
		}
		tried = true
		if err := c.Sweep(ctx, address, p.now, settled); err != nil && ctx.Err() == nil {
			c.Logger.Warn("could not sweep", address.Kind, address.Key(), "error", err)
		}
	}
	return tried
}

package table

import (
	"context"
	"encoding/binary"
	"time"

	"github.com/sandstate/sandstate/events"
	"github.com/sandstate/sandstate/internal/lsm"
	"github.com/sandstate/sandstate/schemas"
)

// sweepBytes bounds the rows of one swept event.
const sweepBytes = 64 << 10

// timeKey begins the rows of the deletions that are due at a time.
func timeKey(at time.Time) string {
	return string(binary.BigEndian.AppendUint64([]byte("x"), uint64(at.UnixMilli())))
}

// DeleteAt has a sweep remove some ranges after a time. The first of them names the
// order. No clock makes an object garbage: only the sweep's event does.
func (tx *Tx) DeleteAt(at time.Time, ranges ...lsm.Range) {
	row := &lsm.Row{Key: timeKey(at) + ranges[0].From}
	for _, r := range ranges {
		row.Value = new(r.Deletion()).Append(row.Value)
	}
	tx.Put(row)
}

// Reprieve undoes DeleteAt.
func (tx *Tx) Reprieve(at time.Time, first lsm.Range) { tx.Delete(lsm.Only(timeKey(at) + first.From)) }

// Sweep makes the deletions that are due by now, and settles the uploads that began
// before a sequence.
func (t *Tables) Sweep(ctx context.Context, address schemas.Address, now time.Time, settled uint64) (err error) {
	for more := true; more && err == nil; {
		more, err = Commit(ctx, t, address, Cause{}, func(tx *Tx) (more bool, _ error) {
			var rows []*lsm.Row
			size := 0
			for order, err := range tx.Scan(ctx, lsm.Range{From: "x", To: timeKey(now.Add(time.Millisecond))}) {
				if more = size > sweepBytes; more {
					break
				} else if err != nil {
					return false, err
				}
				deletions, err := lsm.Decode(order.Value)
				if err != nil {
					return false, schemas.Errorf(schemas.CodeCorrupt, "an expiry is damaged: %v", err)
				}
				rows, size = append(append(rows, deletions...), &lsm.Row{Key: order.Key, Deleted: true}), size+len(order.Key)+len(order.Value)
			}
			d := &schemas.TableEvent{Settled: min(settled, tx.Revision)}
			if tx.Put(rows...); len(rows) > 0 || d.Settled > tx.State.Settled {
				tx.Announce(schemas.EventSwept, d, d)
			}
			return more, nil
		})
	}
	return err
}

// Needs lists the objects that a table keeps as of one event, and says when a sweep
// is next due, or zero.
func (t *Tables) Needs(ctx context.Context, head events.View[State]) (ids []string, due time.Time, err error) {
	if !head.State.Exists() {
		return nil, due, nil
	}
	ids = append(ids, head.State.Secret)
	for _, s := range head.State.Index.Segments {
		ids = append(ids, s.Layer)
	}
	v, err := t.advance(ctx, &View{}, head, nil)
	if err != nil {
		return ids, due, err
	}
	// Idempotency keys may be most of the rows, and name nothing.
	for _, r := range []lsm.Range{{To: "i"}, {From: "j"}} {
		for row, err := range v.Scan(ctx, r) {
			if err != nil {
				return ids, due, err
			}
			if ids = append(ids, row.Objects...); due.IsZero() && row.Key[0] == 'x' && len(row.Key) > 8 {
				due = time.UnixMilli(int64(binary.BigEndian.Uint64([]byte(row.Key[1:]))))
			}
		}
	}
	return ids, due, nil
}

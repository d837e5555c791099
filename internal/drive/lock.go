package drive

import (
	"slices"
	"syscall"

	"github.com/sandstate/sandstate/internal/guestproto"
	"github.com/sandstate/sandstate/internal/lsm"
	"github.com/sandstate/sandstate/schemas"
)

// crowd is how many sandboxes may have locks on a file before the dead among them are
// looked for, whether or not they are in the way.
const crowd = 32

// holding is all the locks of one sandbox on one file. A list of them is a row's value.
// A guest settles disputes among its own processes.
type holding struct {
	Holder `msgpack:",inline"`
	Locks  []guestproto.Lock `msgpack:"locks"`
}

func (h holding) obstacle(wanted []guestproto.Lock) *guestproto.Lock {
	if i := slices.IndexFunc(h.Locks, func(l guestproto.Lock) bool { return slices.ContainsFunc(wanted, l.Excludes) }); i >= 0 {
		return &h.Locks[i]
	}
	return nil
}

// rivals returns the holdings of a file that stand beside some wanted locks, and the
// caller's own. If a live one does not, it returns that lock instead.
func (d *Drives) rivals(t tree, id uint64, caller Holder, wanted []guestproto.Lock) (others []holding, own holding, obstacle *guestproto.Lock, err error) {
	var all []holding
	if _, err := t.load(locksKey(id), &all); err != nil {
		return nil, own, nil, err
	}
	for _, h := range all {
		alive, obstacle := true, h.obstacle(wanted)
		if h.UID == caller.UID {
			own = h
			continue
		} else if obstacle != nil || len(all) > crowd {
			alive, err = d.Alive(t.ctx, t.Address(), h.Holder)
		}
		if err != nil || (alive && obstacle != nil) {
			return nil, own, obstacle, err
		} else if alive {
			others = append(others, h)
		}
	}
	return others, own, nil, nil
}

// lock is the whole change that replaces a sandbox's locks on a file.
func (d *Drives) lock(e *edit, n *node, caller Holder, wanted []guestproto.Lock) (*guestproto.Lock, error) {
	holdings, own, obstacle, err := d.rivals(e.tree, n.ID, caller, wanted)
	total := len(wanted)
	for _, h := range holdings {
		total += len(h.Locks)
	}
	switch {
	case err != nil:
		return nil, err
	case obstacle != nil:
		return obstacle, syscall.EAGAIN
	case total > guestproto.MaxLocks, own.Epoch > caller.Epoch: // the sandbox has gone on elsewhere
		return nil, syscall.ENOLCK
	case slices.Equal(own.Locks, wanted) && (own.Holder == caller || len(wanted) == 0):
		return nil, nil
	case len(wanted) > 0:
		holdings = append(holdings, holding{caller, wanted})
	}
	if len(holdings) > 0 {
		e.tx.Put(rowOf(locksKey(n.ID), holdings))
	} else {
		e.tx.Delete(lsm.Only(locksKey(n.ID)))
	}
	return nil, e.announce(schemas.EventLocksChanged, n, "")
}

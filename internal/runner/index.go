package runner

import (
	"sync"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/sandstate/sandstate/internal/runlog"
	"github.com/sandstate/sandstate/schemas"
)

// maxIndexed bounds the indexes of a host's runs to some tens of MiB.
const maxIndexed = 64 << 20

// indexes keeps those of the runs used last, within a number of bytes. The very last
// stays whatever its size, since making one again reads a whole history.
type indexes struct {
	mu         sync.Mutex
	kept       *simplelru.LRU[schemas.Address, *index]
	size, room int
}

type index struct {
	sync.Mutex
	runlog.Index
	// counted is its share of the size, and guarded like that.
	counted int
}

func newIndexes(room int) *indexes {
	c := &indexes{room: room}
	c.kept, _ = simplelru.NewLRU(maxHandles, func(_ schemas.Address, x *index) { c.size -= x.counted }) // fails only for a size below one
	return c
}

// take locks a run's index until release is called.
func (c *indexes) take(address schemas.Address) (_ *runlog.Index, release func()) {
	c.mu.Lock()
	x, ok := c.kept.Get(address)
	if !ok {
		x = &index{}
		c.kept.Add(address, x)
	}
	c.mu.Unlock()
	x.Lock()
	return &x.Index, func() {
		defer x.Unlock()
		c.mu.Lock()
		defer c.mu.Unlock()
		if kept, _ := c.kept.Get(address); kept == x {
			c.size, x.counted = c.size-x.counted+x.Size(), x.Size()
		}
		for c.size > c.room && c.kept.Len() > 1 {
			c.kept.RemoveOldest()
		}
	}
}

// recorded returns a step as the log last had it, or nil.
func (t *turn) recorded(id string) (*schemas.StepEvent, error) {
	if step := t.State.OpenStep(id); step != nil || !t.State.HasEnded(id) {
		return step, nil
	}
	x, release := t.indexes.take(t.Address())
	defer release()
	step, err := x.Ended(t.ctx, t.Log, t.View, id)
	if err == nil && step == nil {
		err = schemas.Errorf(schemas.CodeConflict, "step %s is inside a step that has ended without it", id)
	}
	return step, err
}

func (t *turn) firstWait(signal string) (string, error) {
	x, release := t.indexes.take(t.Address())
	defer release()
	return x.FirstWait(t.ctx, t.Log, t.View, signal)
}

package transfer

import (
	"container/list"
	"sync"
	"time"
)

// recent is a map that evicts its least recently used entry when it is over its
// limit, and any entry that goes unused for idle, if that is set. It has no
// timer while it is empty.
type recent[V comparable] struct {
	limit int
	idle  time.Duration
	evict func(V) // must not block

	mu     sync.Mutex
	byName map[string]*list.Element
	order  list.List // of *entry[V], most recent first
}

type entry[V any] struct {
	name  string
	value V
	timer *time.Timer
}

// get returns the entry for name. If there is none, it adds what create
// returns, unless create is nil.
func (r *recent[V]) get(name string, create func() V) (value V, ok bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if el := r.byName[name]; el != nil {
		e := el.Value.(*entry[V])
		r.order.MoveToFront(el)
		if e.timer != nil {
			e.timer.Reset(r.idle)
		}
		return e.value, true
	}
	if create == nil {
		return value, false
	}
	if r.byName == nil {
		r.byName = map[string]*list.Element{}
	}
	e := &entry[V]{name: name, value: create()}
	el := r.order.PushFront(e)
	r.byName[name] = el
	if r.idle > 0 {
		e.timer = time.AfterFunc(r.idle, func() {
			r.mu.Lock()
			defer r.mu.Unlock()
			if r.byName[name] == el {
				r.drop(el)
			}
		})
	}
	if r.order.Len() > r.limit {
		r.drop(r.order.Back())
	}
	return e.value, true
}

// remove evicts the entry for name if it holds value.
func (r *recent[V]) remove(name string, value V) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if el := r.byName[name]; el != nil && el.Value.(*entry[V]).value == value {
		r.drop(el)
	}
}

func (r *recent[V]) clear() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for r.order.Len() > 0 {
		r.drop(r.order.Back())
	}
}

func (r *recent[V]) drop(el *list.Element) {
	e := r.order.Remove(el).(*entry[V])
	delete(r.byName, e.name)
	if e.timer != nil {
		e.timer.Stop()
	}
	if r.evict != nil {
		r.evict(e.value)
	}
}

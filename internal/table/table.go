// Package table is what stores and drives are made of: a sorted table of rows, with
// transactions, whose truth is its log.
//
// A transaction is one event, which carries the rows that it changes, encrypted. Now
// and then an event names an index of all the rows so far, so a host replays only
// what follows that. A table has no owning host: every commit is a compare-and-set,
// and every read first asks the leader for the newest event.
//
// Keys that begin with i or x are this package's own.
package table

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/sandstate/sandstate/events"
	"github.com/sandstate/sandstate/internal/lsm"
	"github.com/sandstate/sandstate/internal/seal"
	"github.com/sandstate/sandstate/objectstore"
	"github.com/sandstate/sandstate/schemas"
)

const (
	maxHandles = 256
	pageSize   = 1024
	// looks is how often a read that finds damage starts again on a newer view.
	looks = 4
)

// Log is the log of stores and drives.
type Log = events.Log[State]

// Config is what [Tables] work with.
type Config struct {
	Log   *Log
	Store *objectstore.Store
	// Fenced returns an error while this host must not append.
	Fenced func() error
	Logger *slog.Logger
}

// Tables is one host's access to all tables. It is safe for concurrent use.
type Tables struct {
	Config
	vault *seal.Vault

	life     context.Context
	end      context.CancelFunc
	indexers sync.WaitGroup

	mu      sync.Mutex
	handles *lru.Cache[schemas.Address, *handle]
}

// New returns tables that need closing.
func New(cfg Config) *Tables {
	t := &Tables{Config: cfg, vault: seal.NewVault(cfg.Store)}
	t.life, t.end = context.WithCancel(context.Background())
	t.handles, _ = lru.New[schemas.Address, *handle](maxHandles) // fails only for a size below one
	return t
}

// Close ends the work in the background.
func (t *Tables) Close() {
	t.mu.Lock()
	t.end()
	t.mu.Unlock()
	t.indexers.Wait()
}

// handle is what this host knows of one table. Several may exist for a moment, which
// costs only conflicts.
type handle struct {
	// turn is held from a look at the table to the append that follows from it.
	turn chan struct{}
	seen atomic.Pointer[View]
	// indexing is closed when the run of the indexer ends. Tables.mu guards it.
	indexing chan struct{}
	// failure is how the last run ended.
	failure atomic.Pointer[error]
}

func (t *Tables) handle(address schemas.Address) *handle {
	t.mu.Lock()
	defer t.mu.Unlock()
	h, ok := t.handles.Get(address)
	if !ok {
		h = &handle{turn: make(chan struct{}, 1)}
		h.seen.Store(&View{View: t.Log.Start(address)})
		t.handles.Add(address, h)
	}
	return h
}

func (h *handle) take(ctx context.Context) (release func(), err error) {
	select {
	case h.turn <- struct{}{}:
		return func() { <-h.turn }, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// show replaces old, unless a later view than v has.
func (h *handle) show(old, v *View) {
	for !h.seen.CompareAndSwap(old, v) {
		if old = h.seen.Load(); old.Sequence() >= v.Sequence() {
			return
		}
	}
}

// View is a table as of one event. It never changes.
type View struct {
	events.View[State]
	lsm.Tree
	// tail is the events that the index lacks, newest first.
	tail *batch
}

// batch is the rows of one event.
type batch struct {
	sequence uint64
	rows     []*lsm.Row
	before   *batch
}

func (t *Tables) look(ctx context.Context, h *handle) (*View, error) {
	old := h.seen.Load()
	head, between, err := t.Log.Follow(ctx, old.View)
	if schemas.CodeOf(err) == schemas.CodeCorrupt && old.Sequence() > 0 {
		h.show(old, &View{View: t.Log.Start(old.Address())}) // so that every host gives the same verdict
		return t.look(ctx, h)
	} else if err != nil || head.Sequence() == old.Sequence() {
		return old, err
	}
	v, err := t.advance(ctx, old, head, between)
	if err != nil {
		return &View{View: head}, err
	}
	h.show(old, v)
	return v, nil
}

// advance returns the table as of head. between is all the events since old, or nil.
func (t *Tables) advance(ctx context.Context, old *View, head events.View[State], between []events.Event) (_ *View, err error) {
	v, s := &View{View: head, Tree: old.Tree, tail: old.tail}, head.State
	if !s.Exists() {
		return &View{View: head}, nil
	}
	rebuild := between == nil || s.Index.Through != old.State.Index.Through
	if between == nil {
		v.tail = nil
		err = t.replay(ctx, head.Address(), s.Index.Through, s.Sequence, func(e events.Event) error { return t.take(ctx, v, e, false) })
	}
	for i := 0; i < len(between) && err == nil; i++ {
		err = t.take(ctx, v, between[i], !rebuild)
	}
	if err != nil || !rebuild {
		return v, err
	}
	if v.Tree, err = old.Open(ctx, t.Store, s.Index.Segments); err != nil {
		return nil, err
	}
	var kept []*batch
	for b := v.tail; b != nil && b.sequence > s.Index.Through; b = b.before {
		kept = append(kept, b)
	}
	var rows []*lsm.Row
	v.tail = nil
	for _, b := range slices.Backward(kept) {
		rows, v.tail = append(rows, b.rows...), &batch{b.sequence, b.rows, v.tail}
	}
	v.Tree = v.With(rows...)
	return v, nil
}

// take adds an event to the tail of a view in the making, and perhaps to its tree.
func (t *Tables) take(ctx context.Context, v *View, e events.Event, apply bool) error {
	if e.Sequence <= v.State.Index.Through {
		return nil
	}
	rows, err := t.rowsOf(ctx, v.State, e)
	if v.tail = (&batch{e.Sequence, rows, v.tail}); apply && len(rows) > 0 {
		v.Tree = v.With(rows...)
	}
	return err
}

func (t *Tables) rowsOf(ctx context.Context, s State, e events.Event) ([]*lsm.Row, error) {
	var d struct {
		Rows []byte `json:"rows"`
	}
	if err := json.Unmarshal(e.Data, &d); err != nil || d.Rows == nil {
		return nil, err
	}
	plain, err := t.vault.Decrypt(ctx, s.Secret, d.Rows)
	if err != nil || len(plain) == 0 {
		return nil, err
	}
	if err := lsm.CheckVersion(uint64(plain[0])); err != nil {
		return nil, err
	}
	rows, err := lsm.Decode(plain[1:])
	if err != nil {
		return nil, schemas.Errorf(schemas.CodeCorrupt, "event %d of %s is damaged: %v", e.Sequence, e.Address, err)
	}
	return rows, nil
}

// replay visits every event after one sequence, through another.
func (t *Tables) replay(ctx context.Context, address schemas.Address, after, through uint64, visit func(events.Event) error) error {
	for after < through {
		page, _, err := t.Log.Read(ctx, address, after, int(min(through-after, pageSize)))
		if err != nil {
			return err
		}
		for i := range max(1, len(page)) {
			if after++; len(page) == 0 || page[i].Sequence != after {
				return schemas.Errorf(schemas.CodeCorrupt, "the log of %s %s/%s is damaged: event %d is missing", address.Kind, address.Namespace, address.Name, after)
			}
			if err := visit(page[i]); err != nil {
				return err
			}
		}
	}
	return nil
}

// State returns the newest state of a name, which may have no table. It reads no rows.
func (t *Tables) State(ctx context.Context, address schemas.Address) (State, error) {
	head, err := t.Log.Refresh(ctx, t.handle(address).seen.Load().View)
	if schemas.CodeOf(err) == schemas.CodeCorrupt {
		head, err = t.Log.Load(ctx, address)
	}
	return head.State, advise(address, err)
}

// Read runs f on the newest view of a table that exists. What looks like damage may be
// the collection of what that view named, so f then runs again on any newer one.
func Read[T any](ctx context.Context, t *Tables, address schemas.Address, f func(*View) (T, error)) (result T, err error) {
	h := t.handle(address)
	for n, tried := 0, uint64(0); n < looks; n++ {
		v, failure := t.look(ctx, h)
		if n > 0 && failure == nil && v.Sequence() == tried {
			break
		}
		if tried, err = v.Sequence(), failure; err == nil {
			if err = v.State.CheckExists(address); err == nil {
				result, err = f(v)
			}
		}
		if schemas.CodeOf(err) != schemas.CodeCorrupt {
			break
		}
	}
	return result, advise(address, err)
}

func advise(address schemas.Address, err error) error {
	if schemas.CodeOf(err) != schemas.CodeCorrupt {
		return err
	}
	return fmt.Errorf("%w (`sandstate %s repair %s` gets past damage to its log or index)", err, address.Kind, address.Name)
}

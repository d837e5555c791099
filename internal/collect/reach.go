package collect

import (
	"context"
	"maps"
	"slices"
	"sync"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/sync/errgroup"

	"github.com/sandstate/sandstate/internal/manifest"
	"github.com/sandstate/sandstate/internal/sandbox"
	"github.com/sandstate/sandstate/objectstore"
	"github.com/sandstate/sandstate/schemas"
)

// Reach gathers the objects that snapshots and sandboxes need.
type Reach struct {
	Store *objectstore.Store
	ids   map[string]bool
	// read holds the manifests that have been read, and whether with their memory.
	read map[string]bool
}

// IDs lists each object once, in no order.
func (r *Reach) IDs() []string { return slices.Collect(maps.Keys(r.ids)) }

func (r *Reach) add(ids ...string) {
	if r.ids == nil {
		r.ids, r.read = map[string]bool{}, map[string]bool{}
	}
	for _, id := range ids {
		r.ids[id] = true
	}
	delete(r.ids, "")
}

// Snapshot adds all that carrying on from a snapshot takes.
func (r *Reach) Snapshot(ctx context.Context, s schemas.Snapshot) error {
	if memory, read := r.read[s.Manifest]; read && (memory || !s.Memory) {
		return nil
	}
	m, err := manifest.Get(ctx, r.Store, s.Manifest)
	if err != nil {
		return err
	}
	r.add(append(m.Layers(s.Memory), s.Manifest)...)
	if r.read[s.Manifest] = s.Memory; !s.Memory {
		m = m.Cold()
	}
	r.add(m.Records()...)
	return nil
}

// Sandbox adds all that a sandbox retains or has pinned.
func (r *Reach) Sandbox(ctx context.Context, s sandbox.State) error {
	r.add(s.Records()...)
	snapshots := s.Snapshots()
	for _, pin := range s.Pins {
		r.add(pin.Env)
		snapshots = append(snapshots, pin.Snapshot)
	}
	for _, snapshot := range snapshots {
		if err := r.Snapshot(ctx, snapshot); err != nil {
			return err
		}
	}
	if s.Mapped == "" {
		return nil
	}
	m, err := manifest.Get(ctx, r.Store, s.Mapped)
	r.add(append(m.Memory.Layers, s.Mapped)...)
	return err
}

// maxCatalog bounds a catalog's memory to some tens of MiB.
const maxCatalog = 1 << 16

// Catalog remembers the sizes and tags of objects, which never change.
type Catalog struct {
	store *objectstore.Store
	cache *lru.Cache[string, objectstore.Object]
}

// NewCatalog returns an empty one.
func NewCatalog(store *objectstore.Store) *Catalog {
	cache, _ := lru.New[string, objectstore.Object](maxCatalog) // fails only for a size below one
	return &Catalog{store: store, cache: cache}
}

// Describe leaves out the objects that the store does not have.
func (c *Catalog) Describe(ctx context.Context, ids []string) (map[string]objectstore.Object, error) {
	var mu sync.Mutex
	found := make(map[string]objectstore.Object, len(ids))
	g, ctx := errgroup.WithContext(ctx)
	g.SetLimit(width)
	for _, id := range ids {
		g.Go(func() (err error) {
			o, ok := c.cache.Get(id)
			if !ok {
				if o, err = c.store.Stat(ctx, id); schemas.CodeOf(err) == schemas.CodeNotFound {
					return nil
				} else if err != nil {
					return err
				}
				c.cache.Add(id, o)
			}
			mu.Lock()
			defer mu.Unlock()
			found[id] = o
			return nil
		})
	}
	return found, g.Wait()
}

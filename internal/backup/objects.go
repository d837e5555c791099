package backup

import (
	"context"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/sandstate/sandstate/internal/collect"
	"github.com/sandstate/sandstate/schemas"
)

// copyObjects returns a prefix of which it has copied all that can be read.
func (t *taker) copyObjects(ctx context.Context, js jetstream.JetStream) (needs collect.Needs, err error) {
	survey, done := collect.NewSurveyor(js, t.store)
	defer done()
	var before []string
	for range maxRounds {
		t.report.Step("reading the log")
		if err := persist(ctx, func() (err error) { needs, err = survey(ctx); return err }); err != nil {
			return needs, err
		}
		// A collection can also take a manifest while the survey reads it.
		lasting := slices.Equal(needs.Damage, before)
		if before = needs.Damage; len(needs.Damage) > 0 && lasting {
			err = t.addAllObjects(ctx, needs.Objects)
		}
		known := len(t.lost)
		if err == nil {
			err = t.copyMissing(ctx, needs.Objects)
		}
		if err != nil || (len(t.lost) == known && (len(needs.Damage) == 0 || lasting)) {
			return needs, err
		}
	}
	return needs, schemas.Errorf(schemas.CodeUnavailable, "collections have overtaken the backup %d times: give it a faster disk, or the hosts a longer --gc-interval", maxRounds)
}

// addAllObjects is for damage that hides what is needed. No collection erases anything meanwhile.
func (t *taker) addAllObjects(ctx context.Context, needed map[string]bool) error {
	objects, err := t.store.List(ctx)
	for _, o := range objects {
		if o.ID != "" {
			needed[o.ID] = true
		}
	}
	return err
}

func (t *taker) copyMissing(ctx context.Context, needed map[string]bool) error {
	ids := slices.DeleteFunc(slices.Collect(maps.Keys(needed)), func(id string) bool { return t.copied[id] || t.lost[id] != nil })
	g, ctx := errgroup.WithContext(ctx)
	g.SetLimit(width)
	for i, id := range ids {
		t.report.Count("copying objects", int64(i), int64(len(ids)))
		g.Go(func() error {
			err := t.copyObject(ctx, id)
			t.mu.Lock()
			defer t.mu.Unlock()
			if code := schemas.CodeOf(err); code == schemas.CodeCorrupt || code == schemas.CodeInvalid {
				t.lost[id], err = err, nil
			} else if err == nil {
				t.copied[id] = true
			}
			return err
		})
	}
	return g.Wait()
}

func (t *taker) copyObject(ctx context.Context, id string) error {
	if !validID(id) {
		return schemas.Errorf(schemas.CodeCorrupt, "%.80q is not an object id", id)
	}
	path := objectPath(t.dir, id)
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	return persist(ctx, func() error {
		return writeFile(path, func(w io.Writer) error { return t.store.Dump(ctx, id, w) })
	})
}

func validID(id string) bool { return len(id) == 64 && strings.Trim(id, "0123456789abcdef") == "" }

package service

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/sandstate/sandstate/internal/document"
	"github.com/sandstate/sandstate/internal/examine"
	"github.com/sandstate/sandstate/internal/guestproto"
	"github.com/sandstate/sandstate/internal/manifest"
	"github.com/sandstate/sandstate/internal/protocol"
	"github.com/sandstate/sandstate/internal/tag"
	"github.com/sandstate/sandstate/objectstore"
	"github.com/sandstate/sandstate/schemas"
)

const (
	// diffPage bounds the JSON of one page, but for its last change.
	diffPage = 512 << 10
	// maxDiffPages bounds what a guest with endless files can have stored.
	maxDiffPages = 512
)

// The pages after a diff's first wait in the store, where any host finds them.
var (
	diffIndexes = document.Kind[diffIndex]{Name: "diff", Version: 1}
	diffPages   = document.Kind[storedChanges]{Name: "diff page", Version: 1}
)

type diffIndex struct {
	Version int64 `msgpack:"version"`
	// Of is the sandbox's uid and the checkpoint.
	Of    string   `msgpack:"of"`
	Pages []string `msgpack:"pages"`
}

type storedChanges struct {
	Version int64 `msgpack:"version"`
	// Changes is the JSON of a [schemas.Diff]'s.
	Changes []byte `msgpack:"changes"`
}

func (a *attempt) planDiff(ctx context.Context) (any, error) {
	req := a.request.(*schemas.DiffRequest)
	if req.After == "" {
		return a.inspect(ctx, req.Checkpoint, false, (*attempt).diff)
	}
	if err := a.State.CheckExists(a.address.Name); err != nil {
		return nil, err
	}
	return a.laterPage(ctx, req)
}

func (a *attempt) laterPage(ctx context.Context, req *schemas.DiffRequest) (any, error) {
	id, number, _ := strings.Cut(req.After, ":")
	n, _ := strconv.Atoi(number) // pages count from one
	index, err := diffIndexes.Get(ctx, a.Store, id)
	if err == nil && index.Of == a.State.UID+" "+req.Checkpoint && n >= 1 && n <= len(index.Pages) {
		var page storedChanges
		if page, err = diffPages.Get(ctx, a.Store, index.Pages[n-1]); err == nil {
			var reply schemas.Diff
			if n < len(index.Pages) {
				reply.Next = id + ":" + strconv.Itoa(n+1)
			}
			err = json.Unmarshal(page.Changes, &reply.Changes)
			return reply, err
		}
	}
	if schemas.CodeOf(err) == schemas.CodeUnavailable {
		return nil, again(err)
	}
	return nil, schemas.Errorf(schemas.CodeNotFound, "after is not the next of this diff, or is over %v old: start the diff again", tag.ScratchLife)
}

// diff pins both sides, since a running sandbox soon gives up automatic checkpoints.
func (a *attempt) diff(ctx context.Context) (any, error) {
	checkpoint := a.request.(*schemas.DiffRequest).Checkpoint
	return a.withPin(ctx, a.command, a.address, pinRequest{At: checkpoint}, func(then pinned) (any, error) {
		return a.withPin(ctx, a.command, a.address, pinRequest{}, func(now pinned) (any, error) {
			before, err := a.manifestOf(ctx, then)
			if err != nil {
				return nil, err
			}
			after, err := a.manifestOf(ctx, now)
			if err != nil {
				return nil, err
			}
			pages := pager{
				store: a.Store, owner: tag.Scratch(a.address), first: []schemas.FileChange{},
				index: diffIndex{Version: diffIndexes.Version, Of: now.Origin.UID + " " + checkpoint},
			}
			for _, d := range pairDisks(before, after) {
				err := examine.Diff(ctx, a.Launcher, after, d.before, d.after, func(c examine.Change) error { return pages.add(ctx, d.path, c) })
				if err != nil {
					return nil, cmp.Or(a.checkPin(ctx, then), err)
				}
			}
			return pages.finish(ctx)
		})
	})
}

// diskPair is what is mounted at one path on either side. It may be nothing.
type diskPair struct {
	path          string
	before, after objectstore.Blob
}

func pairDisks(before, after manifest.Manifest) []diskPair {
	at := func(m manifest.Manifest, path string) objectstore.Blob {
		if i := slices.Index(m.Paths(), path); i >= 0 {
			return m.Disks[1+i]
		}
		return objectstore.Blob{}
	}
	pairs := []diskPair{{"/", before.Disks[0], after.Disks[0]}}
	for _, path := range slices.Compact(slices.Sorted(slices.Values(append(before.Paths(), after.Paths()...)))) {
		pairs = append(pairs, diskPair{path, at(before, path), at(after, path)})
	}
	return pairs
}

// pager keeps the first page of a diff, and stores the others.
type pager struct {
	store       *objectstore.Store
	owner       string
	index       diffIndex
	first, open []schemas.FileChange
	size        int
}

func (p *pager) add(ctx context.Context, mount string, c examine.Change) error {
	name := c.Path
	if mount != "/" {
		inside, shown := strings.CutPrefix(name, "/"+guestproto.VolumeFolder+"/")
		if name = mount + "/" + inside; !shown {
			return nil
		}
	}
	change := schemas.FileChange{Path: strings.ToValidUTF8(name, "\uFFFD"), Change: c.Change, Type: c.Type, Size: c.Size}
	if !utf8.ValidString(name) {
		change.PathBase64 = []byte(name)
	}
	data, err := protocol.Marshal(change)
	p.open = append(p.open, change)
	if p.size += len(data) + 1; err != nil || p.size < diffPage {
		return err
	}
	return p.turn(ctx)
}

func (p *pager) turn(ctx context.Context) error {
	changes := p.open
	switch p.open, p.size = nil, 0; {
	case len(changes) == 0:
		return nil
	case len(p.first) == 0:
		p.first = changes
		return nil
	case len(p.index.Pages)+1 == maxDiffPages:
		return schemas.Errorf(schemas.CodeTooLarge, "the list of changes is over the limit of %v", schemas.Size(maxDiffPages*diffPage))
	}
	data, err := protocol.Marshal(changes)
	if err != nil {
		return err
	}
	id, err := diffPages.Put(ctx, p.store, p.owner, storedChanges{diffPages.Version, data})
	p.index.Pages = append(p.index.Pages, id)
	return err
}

func (p *pager) finish(ctx context.Context) (schemas.Diff, error) {
	if err := p.turn(ctx); err != nil || len(p.index.Pages) == 0 {
		return schemas.Diff{Changes: p.first}, err
	}
	id, err := diffIndexes.Put(ctx, p.store, p.owner, p.index)
	return schemas.Diff{Changes: p.first, Next: id + ":1"}, err
}

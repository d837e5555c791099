package examine

import (
	"context"
	"errors"

	"github.com/sandstate/sandstate/internal/guest/compare"
	"github.com/sandstate/sandstate/internal/guest/pid1/tools"
	"github.com/sandstate/sandstate/internal/manifest"
	"github.com/sandstate/sandstate/internal/vm"
	"github.com/sandstate/sandstate/objectstore"
	"github.com/sandstate/sandstate/schemas"
)

// Change is one difference between two versions of a filesystem.
type Change struct {
	// Path is absolute within the filesystem. It holds the names' raw bytes, and
	// at most [compare.MaxPath] of them.
	Path string
	// Change is "added", "changed" or "removed".
	Change string
	// Type is "file", "dir", "symlink" or "other". Like Size it describes the
	// newer version, or the older one of what was removed.
	Type string
	// Size is zero but for files and links.
	Size int64
}

var (
	kinds = map[compare.Kind]string{compare.Added: "added", compare.Changed: "changed", compare.Removed: "removed"}
	types = map[compare.Type]string{compare.File: "file", compare.Dir: "dir", compare.Symlink: "symlink", compare.Other: "other"}
)

// Diff calls visit for each difference between two versions of an ext4
// filesystem, as [compare.Trees.Walk] finds them. A blob of size zero is an
// empty filesystem. Of boot only the kernel and the initrd are used.
//
// An error of visit ends the diff and is returned as it is. A filesystem that
// cannot be read, though its layers can, is CodeInvalid.
func Diff(ctx context.Context, l *vm.Launcher, boot manifest.Manifest, before, after objectstore.Blob, visit func(Change) error) error {
	if before.Same(after) {
		return nil
	}
	var disks []objectstore.Blob
	var args [2]string
	for side, blob := range [...]objectstore.Blob{before, after} {
		if blob.Size > 0 {
			args[side], disks = diskArg(len(disks)), append(disks, blob)
		}
	}
	return withWorkshop(ctx, l, boot, disks, func(ctx context.Context, w *workshop) error {
		r, err := w.start(ctx, tools.Compare, args[0], args[1])
		if err != nil {
			return err
		}
		err = compare.Decode(r, func(c compare.Change) error {
			if ctx.Err() != nil {
				return context.Cause(ctx)
			}
			return visit(Change{Path: c.Path, Change: kinds[c.Kind], Type: types[c.Type], Size: c.Size})
		})
		// A tool that fails may leave half a change, and its failure is then the news.
		if cutShort := errors.Is(err, compare.ErrMalformed) && r.ended && r.process.ExitCode != 0; err != nil && !cutShort {
			return err
		}
		damage, err := r.verdict()
		if damage != "" {
			return schemas.Errorf(schemas.CodeInvalid, "a filesystem is too damaged to compare (`verify` says more): %s", damage)
		}
		return err
	})
}

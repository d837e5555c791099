package blockfile

import "context"

// Depth is the number of layers that the file's uploaded content has.
func (f *File) Depth() int { return f.base.Depth() }

// MergeDue is as [objectstore.Stack.MergeDue], and false once the file has
// failed or is closed.
func (f *File) MergeDue(waste float64) bool { return f.usable() == nil && f.base.MergeDue(waste) }

// Merge is as [objectstore.Stack.Merge]. The file's users and its uploads carry
// on meanwhile, and the next upload returns the merged layers. Close ends it.
// An error does not fail the file.
func (f *File) Merge(ctx context.Context, owner string, waste float64) error {
	if err := f.usable(); err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(f.life, cancel)()

	err := f.base.Merge(ctx, owner, waste)
	if unusable := f.usable(); unusable != nil {
		return unusable
	}
	return err
}

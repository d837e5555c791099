package blockfile

import (
	"context"
	"fmt"
)

// Flush makes the kernel hand over every dirty page of these files, which are on
// one mount, and leaves the pages cached. Their writers must be stopped for the
// result to be one instant.
func Flush(ctx context.Context, files ...*File) error {
	if len(files) == 0 {
		return nil
	}
	var paths []string
	for _, f := range files {
		paths = append(paths, f.Path())
	}
	err := files[0].fs.helper.Sync(ctx, paths...)
	for _, f := range files {
		// The kernel reports a failed writeback only once, and maybe not to us.
		if err := f.usable(); err != nil {
			return err
		}
	}
	if err != nil {
		return fmt.Errorf("flush block files: %w", err)
	}
	return nil
}

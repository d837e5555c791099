package blockfile

import (
	"context"
	"fmt"
	"os/exec"
	"sync"
)

var syncProgram = sync.OnceValues(func() (string, error) {
	path, err := exec.LookPath("sync")
	if err != nil {
		return "", fmt.Errorf("block files need sync from coreutils: %w", err)
	}
	return path, nil
})

// Flush makes the kernel hand over every dirty page of these files, and leaves
// the pages cached. Their writers must be stopped for the result to be one
// instant.
func Flush(ctx context.Context, files ...*File) error {
	if len(files) == 0 {
		return nil
	}
	var paths []string
	for _, f := range files {
		paths = append(paths, f.Path())
	}
	err := syncInChild(ctx, paths...)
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

// syncInChild calls fdatasync on absolute paths, from another process.
func syncInChild(ctx context.Context, paths ...string) error {
	program, err := syncProgram()
	if err != nil {
		return err
	}
	return runChild(ctx, exec.CommandContext(ctx, program, append([]string{"-d"}, paths...)...))
}

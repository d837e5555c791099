// Package filelock lets processes that share a cache folder take turns.
package filelock

import (
	"context"
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// Lock takes an exclusive lock on path, creating the file if need be. It calls
// waiting once if another holder makes it wait. The lock ends with a call
// of the function returned, or with the process.
func Lock(ctx context.Context, path string, waiting func()) (func(), error) {
	f, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o644)
	if err != nil {
		return nil, err
	}
	unlock := func() { _ = f.Close() }
	if flock(f, unix.LOCK_EX|unix.LOCK_NB) == nil {
		return unlock, nil
	}
	waiting()
	locked := make(chan error)
	go func() {
		select {
		case locked <- flock(f, unix.LOCK_EX):
		case <-ctx.Done():
			unlock()
		}
	}()
	select {
	case err := <-locked:
		if err != nil {
			unlock()
			return nil, fmt.Errorf("lock %s: %w", path, err)
		}
		return unlock, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func flock(f *os.File, how int) error {
	for {
		if err := unix.Flock(int(f.Fd()), how); !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}

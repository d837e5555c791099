package dev

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"

	"github.com/sandstate/sandstate/schemas"
)

func defaultDir() (string, error) {
	if state := os.Getenv("XDG_STATE_HOME"); filepath.IsAbs(state) {
		return filepath.Join(state, "sandstate", "dev"), nil
	}
	home, err := os.UserHomeDir()
	if err != nil {
		return "", schemas.Errorf(schemas.CodeInvalid, "no folder for the data (%v): give --dir", err)
	}
	return filepath.Join(home, ".local", "state", "sandstate", "dev"), nil
}

// lockDir creates dir and holds it until the file is closed. Two servers on one
// store would damage it, and nats-server does not check.
func lockDir(dir string) (*os.File, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, fmt.Errorf("create the data folder: %w", err)
	}
	lock, err := os.OpenFile(filepath.Join(dir, "lock"), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	if err = syscall.Flock(int(lock.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err == nil {
		return lock, nil
	}
	_ = lock.Close()
	if errors.Is(err, syscall.EWOULDBLOCK) {
		return nil, schemas.Errorf(schemas.CodeConflict, "another `sandstate dev` is using %s: stop it, or give this one its own --dir", dir)
	}
	return nil, fmt.Errorf("lock %s: %w", dir, err)
}

// diskSpace returns the size of the filesystem that holds dir, and what is free.
func diskSpace(dir string) (total, free int64, err error) {
	var fs syscall.Statfs_t
	if err := syscall.Statfs(dir, &fs); err != nil {
		return 0, 0, fmt.Errorf("measure %s: %w", dir, err)
	}
	return int64(fs.Blocks) * fs.Bsize, int64(fs.Bavail) * fs.Bsize, nil
}

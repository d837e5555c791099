package pid1

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
)

// maxRunEntries bounds what an image's /run can add to a boot.
const maxRunEntries = 4096

// mountRun puts a tmpfs on /run, with the folders and links that the disk has there.
// Images ship such as /run/postgresql, since a container's /run is its own.
func mountRun() error {
	var copies []func() error
	_ = filepath.WalkDir("/run", func(path string, entry fs.DirEntry, err error) error { // whatever can be read is copied
		if len(copies) == maxRunEntries {
			return fs.SkipAll
		} else if err != nil || path == "/run" {
			return nil
		}
		info, err := entry.Info()
		if err != nil {
			return nil
		}
		owner := info.Sys().(*syscall.Stat_t)
		own := func() error { return os.Lchown(path, int(owner.Uid), int(owner.Gid)) }
		if entry.IsDir() {
			copies = append(copies, func() error { return errors.Join(os.Mkdir(path, 0o700), own(), os.Chmod(path, info.Mode())) })
		} else if target, err := os.Readlink(path); err == nil {
			copies = append(copies, func() error { return errors.Join(os.Symlink(target, path), own()) })
		}
		return nil
	})
	if err := mount("run", "/run", "tmpfs", inert, "mode=755"); err != nil {
		return err
	}
	var err error
	for _, apply := range copies {
		err = errors.Join(err, apply())
	}
	return err
}

package guestos

import (
	"bytes"
	"context"
	"debug/elf"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"

	"github.com/sandstate/sandstate/internal/guestos/apt"
	"github.com/sandstate/sandstate/internal/guestos/filelock"
	"github.com/sandstate/sandstate/schemas"
)

// Setup builds whatever the cache lacks and returns all that it holds. With
// nothing to build it is quick and uses no network. A kernel or tarball given
// earlier stays in use until another is given. Concurrent runs take turns, and
// a run that is killed keeps the steps it finished.
func Setup(ctx context.Context, opts Options) (Assets, error) {
	b := &builder{opts: opts}
	if err := b.checkOptions(); err != nil {
		return Assets{}, err
	}
	var err error
	if b.cache, err = openCache(opts.Dir); err != nil {
		return Assets{}, err
	}
	if err := os.MkdirAll(b.dir, 0o755); err != nil {
		return Assets{}, fmt.Errorf("make the cache folder (SANDSTATE_CACHE chooses another): %w", err)
	}
	unlock, err := filelock.Lock(ctx, b.path("lock"), func() { b.opts.Progress("waiting for another setup") })
	if err != nil {
		return Assets{}, err
	}
	defer unlock()
	if err := b.read(); err != nil { // the lock's last holder may have added to it
		return Assets{}, err
	}

	// Each run has a folder of its own, since a killed run's tools may still be writing.
	work := b.path("work")
	defer func() { _ = os.RemoveAll(work) }()
	if err := os.MkdirAll(work, 0o700); err != nil {
		return Assets{}, err
	}
	if b.work, err = os.MkdirTemp(work, ""); err != nil {
		return Assets{}, err
	}
	if err := b.checkTools(); err != nil {
		return Assets{}, err
	}
	if err := b.makeBoot(ctx); err != nil {
		return Assets{}, err
	}
	for _, name := range b.opts.Images {
		if err := b.makeImage(ctx, name); err != nil {
			return Assets{}, fmt.Errorf("image %s: %w", name, err)
		}
	}
	return b.assets(), nil
}

// builder is one run of Setup.
type builder struct {
	*cache
	opts  Options
	guest []byte
	work  string
	apt   *apt.Archive
}

func (b *builder) scratch(name string) string { return filepath.Join(b.work, name) }

// archive opens the distribution's archive when it is first needed.
func (b *builder) archive(ctx context.Context) (_ *apt.Archive, err error) {
	if b.apt == nil {
		b.opts.Progress("reading the package lists")
		b.apt, err = apt.Open(ctx, b.scratch("apt"))
	}
	return b.apt, err
}

// checkOptions fills in defaults and refuses bad input before any slow work.
func (b *builder) checkOptions() (err error) {
	o := &b.opts
	if o.Progress == nil {
		o.Progress = func(string) {}
	}
	if o.Images == nil {
		o.Images = []string{imageTiny, imageBase}
	}
	if o.Rootfs != "" && !slices.Contains(o.Images, imageBase) {
		o.Images = append(slices.Clone(o.Images), imageBase)
	}
	for _, name := range o.Images {
		if name != imageBase && name != imageTiny {
			return schemas.Errorf(schemas.CodeInvalid, "setup builds the images %s and %s, not %q", imageBase, imageTiny, name)
		}
	}
	if o.Modules != "" && o.Kernel == "" {
		return schemas.Errorf(schemas.CodeInvalid, "a modules folder needs the kernel that it belongs to")
	}
	if o.Guest == "" {
		if o.Guest, err = FindGuest(); err != nil {
			return err
		}
	}
	err = errors.Join(checkPath("guest program", o.Guest, false), checkPath("kernel", o.Kernel, false),
		checkPath("modules folder", o.Modules, true), checkPath("root tarball", o.Rootfs, false))
	if err != nil {
		return err
	}
	b.guest, err = readGuest(o.Guest)
	return err
}

func checkPath(what, path string, dir bool) error {
	if path == "" {
		return nil
	}
	info, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return schemas.Errorf(schemas.CodeNotFound, "the %s %s does not exist", what, path)
	case err != nil:
		return schemas.Errorf(schemas.CodeInvalid, "the %s: %v", what, err)
	case dir && !info.IsDir():
		return schemas.Errorf(schemas.CodeInvalid, "the %s %s is not a folder", what, path)
	case !dir && !info.Mode().IsRegular():
		return schemas.Errorf(schemas.CodeInvalid, "the %s %s is not a regular file", what, path)
	}
	return nil
}

// readGuest refuses a program that could not run in an initrd, which has no libraries.
func readGuest(path string) ([]byte, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	if !isStatic(data) {
		return nil, schemas.Errorf(schemas.CodeInvalid, "%s is not a static linux/%s program: build sandstate-guest with CGO_ENABLED=0", path, runtime.GOARCH)
	}
	return data, nil
}

// isStatic reports whether program is for this architecture and needs no loader.
func isStatic(program []byte) bool {
	machine := map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64}[runtime.GOARCH]
	f, err := elf.NewFile(bytes.NewReader(program))
	return err == nil && f.Machine == machine && !slices.ContainsFunc(f.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP })
}

package guestos

import (
	"context"
	"errors"
	"os"
	"runtime"

	"github.com/sandstate/sandstate/internal/guestos/tool"
	"github.com/sandstate/sandstate/schemas"
)

const (
	fsckProgram = "e2fsck.static"
	fsckPackage = "e2fsck-static"
)

// fsck returns the e2fsck for the initrd: the cache's, this machine's or the
// distribution's. Guests run without one, so where there is no archive or it
// lacks the package, the result is empty. A machine with no network must not
// wait for the archive at every setup, so that is tried once.
func (b *builder) fsck(ctx context.Context) ([]byte, error) {
	if b.has(b.Fsck) {
		return os.ReadFile(b.path(b.Fsck.File))
	}
	path, err := tool.Find(fsckProgram)
	if err != nil && b.Fsck.From != fsckLacking {
		path, err = b.fetchFsck(ctx)
		// A download that fails is more likely to work the next time.
		if err != nil && b.apt != nil && schemas.CodeOf(err) != schemas.CodeNotFound {
			return nil, err
		}
	}
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	if err != nil {
		b.opts.Progress("no static e2fsck, so verify cannot check filesystems (install " + fsckPackage + " and run setup again)")
		b.Fsck = entry{From: fsckLacking}
		return nil, nil
	}
	program, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	if !isStatic(program) {
		return nil, schemas.Errorf(schemas.CodeInvalid, "%s is not a static linux/%s program", path, runtime.GOARCH)
	}
	b.Fsck, err = b.store(program, "e2fsck", "")
	return program, err
}

// fsckLacking is the index's note that the archive has been tried in vain.
const fsckLacking = "lacking"

func (b *builder) fetchFsck(ctx context.Context) (string, error) {
	archive, err := b.archive(ctx)
	if err != nil {
		return "", err
	}
	b.opts.Progress("downloading " + fsckPackage)
	dest := b.scratch("fsck")
	if err := archive.Unpack(ctx, dest, fsckPackage, func(string) bool { return false }); err != nil {
		return "", err
	}
	if path := firstMatch(dest, "usr/sbin/"+fsckProgram, "sbin/"+fsckProgram); path != "" {
		return path, nil
	}
	return "", errors.New("the package " + fsckPackage + " holds no " + fsckProgram)
}

package guestos

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"

	"github.com/sandstate/sandstate/internal/guest/pid1/tools"
	"github.com/sandstate/sandstate/internal/guestos/kernel"
	"github.com/sandstate/sandstate/schemas"
)

// makeBoot brings the kernel and the initrd up to date. They are committed
// together, because the initrd holds that kernel's modules.
func (b *builder) makeBoot(ctx context.Context) error {
	from := ""
	if b.opts.Kernel != "" {
		sum, err := digestFile(b.opts.Kernel)
		if err != nil {
			return err
		}
		from = digest([]byte(sum), []byte(b.opts.Modules))
	}
	if !b.current(b.Kernel, from) || !b.has(b.Modules) {
		if from == "" && b.Kernel.From != "" {
			return b.errLost("kernel")
		}
		if err := b.makeKernel(ctx, from); err != nil {
			return err
		}
	} else if b.Drivers != kernel.Wanted() {
		if err := b.addDrivers(ctx, from); err != nil {
			return err
		}
	}

	fsck, err := b.fsck(ctx)
	if err != nil {
		return err
	}
	head := tools.Entry(fsck)
	from = digest(head, b.guest, []byte(b.Modules.File))
	if !b.current(b.Initrd, from) {
		b.opts.Progress("building the initrd")
		data, err := os.ReadFile(b.path(b.Modules.File))
		if err != nil {
			return err
		}
		var modules []kernel.Module
		if json.Unmarshal(data, &modules) != nil {
			return schemas.Errorf(schemas.CodeCorrupt, "%s is damaged: delete it and run sandstate setup", b.path(b.Modules.File))
		}
		if b.Initrd, err = b.store(append(head, kernel.Initrd(b.guest, modules)...), "initrd", from); err != nil {
			return err
		}
	}
	return b.commit()
}

// addDrivers renews a kernel that was cached before some driver was wanted. If
// it cannot, that kernel still boots, and the next setup tries again.
func (b *builder) addDrivers(ctx context.Context, from string) error {
	const lack = "the cached kernel may lack drivers, such as the network's: "
	if from == "" && b.Kernel.From != "" {
		b.opts.Progress(lack + "give setup that kernel again")
		return nil
	}
	before := b.index
	if err := b.makeKernel(ctx, from); err != nil {
		b.index = before
		b.opts.Progress(lack + err.Error())
	}
	return ctx.Err()
}

// errLost keeps the distribution's files from silently taking the place of the user's.
func (b *builder) errLost(what string) error {
	return schemas.Errorf(schemas.CodeNotFound, "the %s that an earlier setup was given is gone from the cache: give it again, or delete %s to use the distribution's", what, b.dir)
}

func (b *builder) makeKernel(ctx context.Context, from string) (err error) {
	file, dir := b.opts.Kernel, b.opts.Modules
	if file == "" {
		if file, dir, err = b.fetchKernel(ctx); err != nil {
			return err
		}
	}
	b.opts.Progress("unpacking the kernel")
	packed, err := os.ReadFile(file)
	if err != nil {
		return err
	}
	image, err := kernel.Unpack(ctx, packed, runtime.GOARCH)
	if err != nil {
		return schemas.Errorf(schemas.CodeInvalid, "kernel %s: %v", file, err)
	}
	release := kernel.Release(image)
	if installed := filepath.Join("/lib/modules", release); release != "" && checkPath("", installed, true) == nil {
		dir = cmp.Or(dir, installed)
	}
	var modules []kernel.Module
	if dir != "" {
		if modules, err = kernel.Modules(dir, release); err != nil {
			return schemas.Errorf(schemas.CodeInvalid, "modules folder %s: %v", dir, err)
		}
	} else {
		b.opts.Progress("no modules folder: the kernel must have virtio and ext4 built in")
	}
	bundle, err := json.Marshal(modules)
	if err != nil {
		return err
	}
	if b.Modules, err = b.store(bundle, "modules", from); err != nil {
		return err
	}
	b.Drivers = kernel.Wanted()
	b.Kernel, err = b.store(image, "kernel", from)
	return err
}

// kernelPart matches the packages among which distributions spread one kernel.
var kernelPart = regexp.MustCompile(`^linux-(image|binary|modules)-`)

// fetchKernel returns the vmlinuz and the modules folder of the distribution's
// kernel for virtual machines.
func (b *builder) fetchKernel(ctx context.Context) (file, modules string, err error) {
	archive, err := b.archive(ctx)
	if err != nil {
		return "", "", err
	}
	name := "linux-image-cloud-" + runtime.GOARCH
	if archive.Origin == "Ubuntu" {
		name = "linux-image-virtual"
	}
	b.opts.Progress("downloading " + name)
	dest := b.scratch("linux")
	err = archive.Unpack(ctx, dest, name, func(dependency string) bool {
		return kernelPart.MatchString(dependency) && !strings.Contains(dependency, "-extra-")
	})
	if err != nil {
		return "", "", err
	}
	file = firstMatch(dest, "boot/vmlinuz-*", "usr/lib/modules/*/vmlinuz*")
	modules = firstMatch(dest, "usr/lib/modules/*", "lib/modules/*")
	if file == "" || modules == "" {
		return "", "", errors.New(name + " holds no kernel where one was expected: give setup a kernel")
	}
	return file, modules, nil
}

// firstMatch returns the first path under dir that one of the patterns matches, or "".
func firstMatch(dir string, patterns ...string) string {
	for _, pattern := range patterns {
		if names, _ := fs.Glob(os.DirFS(dir), pattern); len(names) > 0 {
			return filepath.Join(dir, names[0])
		}
	}
	return ""
}

func (b *builder) store(data []byte, kind, from string) (entry, error) {
	if err := os.WriteFile(b.scratch(kind), data, 0o644); err != nil {
		return entry{}, err
	}
	return b.adopt(b.scratch(kind), kind, from)
}

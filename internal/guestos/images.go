package guestos

import (
	"archive/tar"
	"context"
	"errors"
	"io"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/sandstate/sandstate/internal/guestos/apt"
	"github.com/sandstate/sandstate/internal/guestos/decompress"
	"github.com/sandstate/sandstate/internal/guestos/ext4"
	"github.com/sandstate/sandstate/internal/guestos/tool"
	"github.com/sandstate/sandstate/schemas"
)

const (
	imageBase = "base"
	imageTiny = "tiny"
)

var basePackages = []string{"bash", "ca-certificates", "curl", "git", "procps", "python3", "python3-pip", "python3-venv"}

// checkTools reports a missing program before anything is downloaded.
func (b *builder) checkTools() error {
	for _, name := range b.opts.Images {
		if b.has(b.Images[name]) {
			continue
		}
		if _, err := tool.Find("mke2fs"); err != nil {
			return err
		}
		if name == imageBase && b.opts.Rootfs == "" && b.Images[name].From == "" {
			return apt.CanBootstrap()
		}
	}
	return nil
}

func (b *builder) makeImage(ctx context.Context, name string) (err error) {
	fill, from := b.fillTiny, ""
	if name == imageBase {
		fill = b.fillBase
	}
	if name == imageBase && b.opts.Rootfs != "" {
		fill = b.fillFromTarball
		if from, err = digestFile(b.opts.Rootfs); err != nil {
			return err
		}
	}
	if b.current(b.Images[name], from) {
		return nil
	}
	if from == "" && b.Images[name].From != "" {
		return b.errLost("root tarball")
	}

	tree, err := ext4.NewTree(b.scratch(name))
	if err != nil {
		return err
	}
	defer tree.Close()
	if err := fill(ctx, tree); err != nil {
		return err
	}
	for dir, mode := range map[string]int64{"dev": 0o755, "etc": 0o755, "proc": 0o555, "root": 0o700, "run": 0o755, "sys": 0o555, "tmp": 0o1777} {
		if !tree.Has(dir) {
			err = errors.Join(err, tree.Add(&tar.Header{Typeflag: tar.TypeDir, Name: dir, Mode: mode, ModTime: time.Now()}, nil))
		}
	}
	if err != nil {
		return err
	}
	b.opts.Progress("writing the image " + name)
	image := b.scratch(name + ".ext4")
	if err := tree.WriteImage(ctx, image); err != nil {
		return err
	}
	if b.Images[name], err = b.adopt(image, name, from); err != nil {
		return err
	}
	return b.commit()
}

func (b *builder) fillFromTarball(ctx context.Context, tree *ext4.Tree) error {
	b.opts.Progress("unpacking " + b.opts.Rootfs)
	f, err := os.Open(b.opts.Rootfs)
	if err != nil {
		return err
	}
	defer func() { _ = f.Close() }()
	defer context.AfterFunc(ctx, func() { _ = f.Close() })()
	r, err := decompress.Reader(f)
	if err == nil {
		err = tree.Extract(r)
	}
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case err != nil:
		return schemas.Errorf(schemas.CodeInvalid, "unpack %s, which must be a tar file (plain, gzip, xz or zstd): %v", b.opts.Rootfs, err)
	case !slices.ContainsFunc([]string{"bin", "sbin", "usr"}, tree.Has):
		return schemas.Errorf(schemas.CodeInvalid, "%s has no bin, sbin or usr at its top: pack the root folder's contents, as in tar -C ROOT -cf FILE .", b.opts.Rootfs)
	}
	return nil
}

func (b *builder) fillBase(ctx context.Context, tree *ext4.Tree) error {
	archive, err := b.archive(ctx)
	if err != nil {
		return err
	}
	b.opts.Progress("installing a small " + archive.Origin + " for the image base (a minute or two)")
	r, w := io.Pipe()
	extracted := make(chan error, 1)
	go func() {
		err := tree.Extract(r)
		_ = r.CloseWithError(err)
		extracted <- err
	}()
	err = archive.Bootstrap(ctx, w, basePackages)
	_ = w.Close()
	if err := errors.Join(err, <-extracted); err != nil {
		return err
	}
	return addFiles(tree, map[string]string{
		// mmdebstrap copies these two from the machine.
		"etc/hostname":    "sandbox\n",
		"etc/resolv.conf": "",
		"etc/hosts":       hosts,
		// A sandbox is its own virtual environment.
		"etc/pip.conf": "[global]\nbreak-system-packages = true\nroot-user-action = ignore\n",
	})
}

const hosts = "127.0.0.1 localhost\n::1 localhost\n"

func (b *builder) fillTiny(ctx context.Context, tree *ext4.Tree) error {
	archive, err := b.archive(ctx)
	if err != nil {
		return err
	}
	b.opts.Progress("downloading busybox-static")
	dest := b.scratch("busybox")
	if err := archive.Unpack(ctx, dest, "busybox-static", func(string) bool { return false }); err != nil {
		return err
	}
	busybox := firstMatch(dest, "usr/bin/busybox", "bin/busybox")
	program, err := os.Open(busybox)
	if err != nil {
		return errors.New("the package busybox-static holds no busybox")
	}
	defer func() { _ = program.Close() }()
	applets, _, err := tool.Run(ctx, tool.Command(ctx, dest, busybox, "--list"))
	if err != nil {
		return err
	}

	// All programs lie in /bin, and the other usual folders lead there.
	link := func(name, target string) {
		err = errors.Join(err, tree.Add(&tar.Header{Typeflag: tar.TypeSymlink, Name: name, Linkname: target, Mode: 0o777}, nil))
	}
	for applet := range strings.FieldsSeq(applets) {
		link(path.Join("bin", applet), "busybox")
	}
	link("sbin", "bin")
	link("usr/bin", "../bin")
	link("usr/sbin", "../bin")
	return errors.Join(err,
		tree.Add(&tar.Header{Typeflag: tar.TypeReg, Name: "bin/busybox", Mode: 0o755}, program),
		addFiles(tree, map[string]string{
			"etc/passwd": "root:x:0:0:root:/root:/bin/sh\nnobody:x:65534:65534:nobody:/:/bin/false\n",
			"etc/group":  "root:x:0:\nnogroup:x:65534:\n",
			"etc/hosts":  hosts,
		}))
}

func addFiles(tree *ext4.Tree, files map[string]string) (err error) {
	for name, text := range files {
		h := &tar.Header{Typeflag: tar.TypeReg, Name: name, Mode: 0o644, ModTime: time.Now()}
		err = errors.Join(err, tree.Add(h, strings.NewReader(text)))
	}
	return err
}

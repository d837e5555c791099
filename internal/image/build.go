package image

import (
	"archive/tar"
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"os"
	"time"

	"github.com/sandstate/sandstate/internal/guestos/decompress"
	"github.com/sandstate/sandstate/internal/guestos/ext4"
	"github.com/sandstate/sandstate/internal/guestos/tool"
	"github.com/sandstate/sandstate/internal/guestproto"
	"github.com/sandstate/sandstate/internal/rootfs"
	"github.com/sandstate/sandstate/schemas"
)

// maxConfig is the most that a guest reads of its [guestproto.ImageConfig].
const maxConfig = 256 << 10

// Root is a root archive that has been unpacked and furnished for a guest.
type Root struct {
	Arch string
	tree *ext4.Tree
	dir  string
}

// CanImport reports a program that this machine lacks.
func CanImport() error {
	for _, name := range []string{"mke2fs", "tune2fs", "e2fsck"} {
		if _, err := tool.Find(name); err != nil {
			return schemas.Errorf(schemas.CodeIncompatible, "this host needs the program %s to import an image: install the package e2fsprogs", name)
		}
	}
	return nil
}

// Unpack reads a root tar, plain or compressed. It keeps files that have no name
// in the folder dir.
func Unpack(ctx context.Context, dir string, archive io.Reader, req *schemas.ImportRequest) (_ *Root, err error) {
	r := &Root{Arch: req.Arch, dir: dir}
	if r.tree, err = ext4.NewTree(dir); err != nil {
		return nil, onHost(err)
	}
	plain, err := decompressed(archive)
	if err == nil {
		err = r.tree.Extract(rootfs.Until(ctx, plain))
	}
	if err = rootfs.Blame(onHost(err), "unpack the archive"); err == nil && r.Arch == "" {
		r.Arch, err = r.tree.Arch()
	}
	if err == nil {
		err = r.furnish(guestproto.ImageConfig{Env: req.Env, Cwd: req.Cwd})
	}
	if err != nil {
		r.Close()
		return nil, err
	}
	return r, nil
}

// decompressed refuses xz, whose header can ask for 4 GiB of memory.
func decompressed(archive io.Reader) (io.Reader, error) {
	in := bufio.NewReader(archive)
	if head, _ := in.Peek(6); string(head) == "\xfd7zXZ\x00" {
		return nil, errors.New("a host takes a tar that is plain, gzip or zstd, and this is xz")
	}
	return decompress.Reader(in)
}

// Close frees the files.
func (r *Root) Close() { r.tree.Close() }

// furnish adds what a container's runtime would have provided.
func (r *Root) furnish(config guestproto.ImageConfig) (err error) {
	// An archive's top is often the private folder that it was packed from.
	err = r.tree.Add(&tar.Header{Typeflag: tar.TypeDir, Name: "/", Mode: 0o755, ModTime: r.tree.Root().ModTime}, nil)
	// The guest mounts on these before links lead where they should.
	for _, name := range []string{"dev", "proc", "sys"} {
		err = errors.Join(err, r.tree.Folder(name, 0o755))
	}
	for _, h := range []tar.Header{{Name: "etc", Mode: 0o755}, {Name: "root", Mode: 0o700}, {Name: "run", Mode: 0o755}, {Name: "tmp", Mode: 0o1777}} {
		err = errors.Join(err, r.provide(h))
	}
	if err != nil || (config.Cwd == "" && len(config.Env) == 0) {
		return rootfs.Blame(onHost(err), "add the usual folders")
	}
	if err = r.provide(tar.Header{Name: config.Cwd, Mode: 0o755}); err == nil && !r.tree.Find(config.Cwd).IsDir() {
		err = errors.New("it is not a folder")
	}
	if err != nil {
		return rootfs.Blame(err, "the working directory %.200q", config.Cwd)
	}
	data, err := json.Marshal(config)
	if len(data) > maxConfig {
		return schemas.Errorf(schemas.CodeTooLarge, "the environment takes more than %v as JSON", schemas.Size(maxConfig))
	}
	if err == nil {
		err = r.tree.Add(&tar.Header{Typeflag: tar.TypeReg, Name: guestproto.ImageConfigPath, Mode: 0o600, ModTime: time.Now()}, bytes.NewReader(data))
	}
	return rootfs.Blame(onHost(err), "store the environment")
}

// provide adds a folder if its name leads nowhere.
func (r *Root) provide(h tar.Header) error {
	if r.tree.Has(h.Name) {
		return nil
	}
	h.Typeflag, h.ModTime = tar.TypeDir, time.Now()
	return r.tree.Add(&h, nil)
}

// Disk returns the root disk, in a sparse file that has no name.
func (r *Root) Disk(ctx context.Context) (*os.File, error) {
	disk, err := rootfs.TempFile(r.dir)
	if err != nil {
		return nil, onHost(err)
	}
	if err := r.tree.Write(ctx, disk); err != nil {
		return nil, errors.Join(onHost(err), disk.Close())
	}
	return disk, nil
}

// Package archive moves a file or a folder as a tar stream.
//
// It carries contents, permissions, modification times and symbolic links, and
// no owners. Unpack is safe on an archive made by an attacker.
package archive

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
)

// Pack writes a folder's contents, or one file under its base name, as a tar.
// path itself may be a symbolic link; links below it are stored, not followed.
// Sockets, FIFOs and devices in a folder are left out, and a file with several
// names is stored under each.
func Pack(w io.Writer, path string) error {
	info, err := os.Stat(path)
	if err != nil {
		return err
	}
	p := packer{tar: tar.NewWriter(w), buf: make([]byte, 128<<10)}
	switch {
	case info.IsDir():
		err = p.contents(path, "")
	case info.Mode().IsRegular():
		err = p.file(path, filepath.Base(path))
	default:
		err = fmt.Errorf("%s is neither a file nor a folder: %w", path, syscall.EINVAL)
	}
	if err != nil {
		return err
	}
	return p.tar.Close()
}

type packer struct {
	tar *tar.Writer
	buf []byte
}

func (p packer) contents(dir, prefix string) error {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	for _, e := range entries {
		// An entry that is gone by its turn is as if it had gone before.
		err := p.entry(dir+string(filepath.Separator)+e.Name(), prefix+e.Name())
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

func (p packer) entry(path, name string) error {
	info, err := os.Lstat(path)
	if err != nil {
		return err
	}
	switch info.Mode().Type() {
	case 0:
		return p.file(path, name)
	case fs.ModeDir:
		if err := p.tar.WriteHeader(header(tar.TypeDir, name+"/", info)); err != nil {
			return err
		}
		return p.contents(path, name+"/")
	case fs.ModeSymlink:
		h := header(tar.TypeSymlink, name, info)
		if h.Linkname, err = os.Readlink(path); err != nil {
			return err
		}
		return p.tar.WriteHeader(h)
	default:
		return nil
	}
}

func (p packer) file(path, name string) error {
	// Without O_NONBLOCK a FIFO that has just taken the file's place would hang.
	f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	defer func() { _ = f.Close() }()
	info, err := f.Stat()
	if err != nil || !info.Mode().IsRegular() {
		return err
	}
	h := header(tar.TypeReg, name, info)
	h.Size = info.Size()
	if err := p.tar.WriteHeader(h); err != nil {
		return err
	}
	n, err := io.CopyBuffer(p.tar, io.LimitReader(f, h.Size), p.buf)
	if err == nil && n < h.Size {
		return fmt.Errorf("%s shrank while it was read", path)
	}
	return err
}

func header(kind byte, name string, info fs.FileInfo) *tar.Header {
	return &tar.Header{
		Typeflag: kind,
		Name:     name,
		Mode:     int64(info.Mode().Perm()),
		ModTime:  info.ModTime(),
		Format:   tar.FormatPAX, // keeps fractions of a second
	}
}

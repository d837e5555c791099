package client

import (
	"archive/tar"
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"strings"

	"github.com/sandstate/sandstate/schemas"
)

// ReadTar copies a folder's contents to w as a tar. Each file is of one version, but the
// whole is not of one moment. After [schemas.CodeInterrupted], start again with an empty w.
func (d *Drive) ReadTar(ctx context.Context, path string, w io.Writer) (FileInfo, error) {
	info, err := d.Stat(ctx, path)
	if err != nil {
		return info, err
	}
	out := tar.NewWriter(w)
	if err := d.pack(ctx, out, info.Name, ""); err != nil {
		return info, err
	}
	return info, out.Close()
}

func (d *Drive) pack(ctx context.Context, out *tar.Writer, folder, prefix string) error {
	for info, err := range d.ReadDir(ctx, folder) {
		if err == nil {
			err = d.packEntry(ctx, out, folder+"/"+info.Name, prefix+info.Name, info)
		}
		if schemas.CodeOf(err) == schemas.CodeNotFound || errors.Is(err, tar.ErrWriteTooLong) {
			return schemas.Errorf(schemas.CodeInterrupted, "%.200q changed while it was being read: try again", folder)
		} else if err != nil {
			return err
		}
	}
	return nil
}

func (d *Drive) packEntry(ctx context.Context, out *tar.Writer, path, name string, info FileInfo) error {
	h := &tar.Header{Typeflag: tar.TypeReg, Name: name, Mode: int64(info.Mode.Perm()), ModTime: info.ModifiedAt, Size: info.Size, Format: tar.FormatPAX}
	switch info.Mode.Type() {
	case fs.ModeDir:
		h.Typeflag, h.Name = tar.TypeDir, name+"/"
	case fs.ModeSymlink:
		h.Typeflag, h.Linkname = tar.TypeSymlink, info.Target
	}
	switch err := out.WriteHeader(h); {
	case err != nil, h.Typeflag == tar.TypeSymlink:
		return err
	case h.Typeflag == tar.TypeDir:
		return d.pack(ctx, out, path, h.Name)
	}
	read, err := d.ReadFile(ctx, path, out)
	if err == nil && read.Size != info.Size {
		err = tar.ErrWriteTooLong
	}
	return err
}

// WriteTar unpacks the tar in r into the folder at path, a file at a time, so a failure
// may leave a part of it unpacked. Owners, FIFOs and devices are dropped, and hard links
// become copies. No entry is written through a link that leads out of the folder. The
// reply says if any file lost a race, and then has its path.
func (d *Drive) WriteTar(ctx context.Context, path string, r io.Reader, opts ...CallOption) (schemas.WriteReply, error) {
	reply := schemas.WriteReply{Path: path}
	_, err := d.Mkdir(ctx, schemas.MkdirRequest{Path: path, Parents: true})
	var top FileInfo
	if err == nil {
		top, err = d.Stat(ctx, path)
	}
	into := enclosure{d, strings.TrimSuffix(top.Name, "/") + "/", map[string]bool{}}
	for in, n := tar.NewReader(unending{r}), 0; err == nil; n++ {
		var h *tar.Header
		var key string
		if h, err = in.Next(); errors.Is(err, io.EOF) {
			return reply, nil
		} else if errors.Is(err, tar.ErrHeader) || (err == nil && (!filepath.IsLocal(h.Name) || (h.Typeflag == tar.TypeLink && !filepath.IsLocal(h.Linkname)))) {
			return reply, schemas.Errorf(schemas.CodeInvalid, "entry %d of the tar is malformed, or leads outside its folder", n+1)
		} else if err != nil {
			break
		} else if keyOf(opts) != "" {
			key = fmt.Sprintf("%x", sha256.Sum256(fmt.Append(nil, n, " ", keyOf(opts))))
		}
		if err = into.admit(ctx, h); err != nil {
			break
		}
		var one schemas.WriteReply
		if one, err = d.unpack(ctx, path, h, in, key); one.Conflict {
			reply.Path, reply.Conflict = one.Path, true
		}
		reply.Size += one.Size
	}
	return reply, err
}

// enclosure keeps a tar's entries within a folder.
type enclosure struct {
	drive *Drive
	// top is the folder's path, with no link in it and a slash after it.
	top string
	// inside has names that have been found to lead nowhere else.
	inside map[string]bool
}

// admit cleans an entry's names and checks where they lead. It removes a link that a file
// is to replace.
func (e enclosure) admit(ctx context.Context, h *tar.Header) error {
	if h.Name = filepath.Clean(h.Name); h.Typeflag == tar.TypeDir {
		return e.check(ctx, h.Name)
	}
	err := e.check(ctx, filepath.Dir(h.Name))
	switch h.Typeflag {
	case tar.TypeSymlink:
		clear(e.inside)
		return err
	case tar.TypeLink:
		h.Linkname = filepath.Clean(h.Linkname)
		err = cmp.Or(err, e.check(ctx, h.Linkname))
	case tar.TypeReg, tar.TypeCont, tar.TypeGNUSparse:
	default:
		return nil
	}
	if err != nil {
		return err
	}
	old, err := e.drive.Lstat(ctx, e.top+h.Name)
	if err == nil && old.Mode.Type() == fs.ModeSymlink {
		clear(e.inside)
		_, err = e.drive.RemovePath(ctx, schemas.RemovePathRequest{Path: e.top + h.Name})
	}
	if schemas.CodeOf(err) == schemas.CodeNotFound {
		return nil
	}
	return err
}

// check fails unless a clean name leads to something in the folder, or would be made there.
func (e enclosure) check(ctx context.Context, name string) error {
	if name == "." || e.inside[name] {
		return nil
	}
	info, err := e.drive.Lstat(ctx, e.top+name)
	if schemas.CodeOf(err) == schemas.CodeNotFound {
		return e.check(ctx, filepath.Dir(name))
	} else if err == nil && info.Mode.Type() == fs.ModeSymlink {
		info, err = e.drive.Stat(ctx, e.top+name)
	}
	if schemas.CodeOf(err) == schemas.CodeNotFound || (err == nil && !strings.HasPrefix(info.Name+"/", e.top)) {
		return schemas.Errorf(schemas.CodeInvalid, "%.200q in the tar leads through a link to nothing, or to outside its folder", name)
	}
	e.inside[name] = err == nil
	return err
}

func (d *Drive) unpack(ctx context.Context, folder string, h *tar.Header, body io.Reader, key string) (reply schemas.WriteReply, err error) {
	path, mode := folder+"/"+h.Name, fs.FileMode(h.Mode).Perm()
	switch h.Typeflag {
	case tar.TypeDir:
		_, err = d.Mkdir(ctx, schemas.MkdirRequest{Path: path, Mode: uint32(mode), Parents: true})
	case tar.TypeSymlink:
		above, _ := filepath.Split(path)
		if _, err = d.Mkdir(ctx, schemas.MkdirRequest{Path: above, Parents: true}); err == nil {
			_, err = d.Symlink(ctx, schemas.SymlinkRequest{Path: path, Target: h.Linkname, Replace: true}, IdempotencyKey(key))
		}
	case tar.TypeLink:
		r, w := io.Pipe()
		defer r.Close()
		go func() {
			_, err := d.ReadFile(ctx, folder+"/"+h.Linkname, w)
			_ = w.CloseWithError(err)
		}()
		return d.writeFile(ctx, path, r, mode, h.ModTime, key)
	case tar.TypeReg, tar.TypeCont, tar.TypeGNUSparse:
		if h.Size <= schemas.MaxPiece { // so that it can start again
			data, err := io.ReadAll(body)
			if err != nil {
				return reply, err
			}
			body = bytes.NewReader(data)
		}
		return d.writeFile(ctx, path, body, mode, h.ModTime, key)
	}
	return reply, err
}

// unending turns the end of its input into an error. A tar reader would take an input
// that ends between two entries for a whole archive.
type unending struct{ io.Reader }

func (u unending) Read(p []byte) (int, error) {
	n, err := u.Reader.Read(p)
	if errors.Is(err, io.EOF) {
		if err = nil; n == 0 {
			err = schemas.Errorf(schemas.CodeInvalid, "the tar is truncated")
		}
	}
	return n, err
}

// Package filecopy copies files and folders between this machine, sandboxes
// and drives, as cp -r does. A guest never chooses where its bytes land.
package filecopy

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"strings"
	"syscall"

	"github.com/sandstate/sandstate/client"
	"github.com/sandstate/sandstate/internal/archive"
	"github.com/sandstate/sandstate/schemas"
)

// attempts bounds how often a copy that was interrupted starts over.
const attempts = 3

// Copier holds what copies need.
type Copier struct {
	Client *client.Client
	Stdin  io.Reader
	Stdout io.Writer
	// Key goes with a write to a sandbox or a drive.
	Key client.CallOption
	// Progress hears of the bytes moved. A total of zero is unknown.
	Progress func(done, total int64)
}

// Copy copies src to dst, and returns where it landed and the bytes moved.
func (c Copier) Copy(ctx context.Context, src, dst Place) (schemas.WriteReply, error) {
	info := client.FileInfo{Mode: fs.ModeNamedPipe}
	var err error
	for _, p := range []*Place{&src, &dst} {
		if p.files, err = p.Open(ctx, c.Client); err != nil {
			return schemas.WriteReply{}, err
		}
	}
	if !src.standard() {
		if info, err = c.stat(ctx, src); err != nil {
			return schemas.WriteReply{}, err
		}
	}
	if dst, err = c.target(ctx, src, dst, info.Mode.IsDir()); err != nil {
		return schemas.WriteReply{}, err
	}
	// What came from a pipe or went into one cannot be taken back.
	repeatable := (info.Mode.IsDir() || info.Mode.IsRegular()) && !dst.standard() && !dst.device
	for attempt := 1; ; attempt++ {
		result, err := c.pump(ctx, src, dst, info)
		if schemas.CodeOf(err) != schemas.CodeInterrupted || !repeatable || attempt == attempts {
			return result, err
		}
	}
}

func (c Copier) stat(ctx context.Context, p Place) (client.FileInfo, error) {
	if p.files != nil {
		return p.files.Stat(ctx, p.Path)
	}
	info, err := os.Stat(p.Path)
	switch {
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, syscall.ENOTDIR):
		return client.FileInfo{}, schemas.Errorf(schemas.CodeNotFound, "%q does not exist", p.Path)
	case err != nil:
		return client.FileInfo{}, err
	case info.IsDir():
		return client.FileInfo{Mode: info.Mode()}, nil
	}
	return client.FileInfo{Size: info.Size(), Mode: info.Mode()}, nil
}

// target returns the path that the source will have.
func (c Copier) target(ctx context.Context, src, dst Place, folder bool) (Place, error) {
	if dst.standard() {
		if folder {
			return dst, schemas.Errorf(schemas.CodeInvalid, "%q is a folder, and only a file can go to stdout: for a tar, exec tar", src)
		}
		return dst, nil
	}
	info, err := c.stat(ctx, dst)
	exists := err == nil
	dst.device = info.Mode&(fs.ModeDevice|fs.ModeNamedPipe) != 0
	switch {
	case err != nil && schemas.CodeOf(err) != schemas.CodeNotFound:
		return dst, err
	case exists && !info.Mode.IsDir() && folder:
		return dst, schemas.Errorf(schemas.CodeInvalid, "cannot copy the folder %q onto the file %q", src, dst)
	case !info.Mode.IsDir() && (folder || !strings.HasSuffix(dst.Path, "/")):
		return dst, nil
	case src.standard():
		return dst, schemas.Errorf(schemas.CodeInvalid, "%q is a folder: give stdin a file's name", dst)
	}
	return dst.inside(src.base()), nil
}

// pump runs the reading and the writing side at once. A failure to read reaches
// the writer as that error, never as an end, so nothing partial is committed.
func (c Copier) pump(ctx context.Context, src, dst Place, info client.FileInfo) (schemas.WriteReply, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	r, w := io.Pipe()
	defer context.AfterFunc(ctx, func() { _ = w.CloseWithError(ctx.Err()) })()
	defer func() { _ = r.Close() }()
	go func() { _ = w.CloseWithError(c.read(ctx, src, info.Mode.IsDir(), w)) }()

	counted := &counter{r: r, report: func(done int64) { c.Progress(done, info.Size) }}
	counted.report(0)
	var err error
	switch {
	case dst.files != nil && info.Mode.IsDir():
		return dst.files.WriteTar(ctx, dst.Path, counted, c.Key)
	case dst.files != nil:
		return dst.files.WriteFile(ctx, dst.Path, counted, permissions(info), c.Key)
	case dst.standard():
		_, err = io.Copy(c.Stdout, counted)
	case info.Mode.IsDir():
		err = writeFolder(dst, counted)
	default:
		err = writeFile(dst, counted, permissions(info))
	}
	return schemas.WriteReply{Path: dst.Path, Size: counted.n}, err
}

// permissions leaves out setuid and its kin. It is zero for a pipe.
func permissions(info client.FileInfo) fs.FileMode {
	if !info.Mode.IsRegular() {
		return 0
	}
	return info.Mode.Perm()
}

func (c Copier) read(ctx context.Context, src Place, folder bool, w io.Writer) (err error) {
	switch {
	case src.files != nil && folder:
		_, err = src.files.ReadTar(ctx, src.Path, w)
	case src.files != nil:
		_, err = src.files.ReadFile(ctx, src.Path, w)
	case src.standard():
		_, err = io.Copy(w, c.Stdin)
	case folder:
		err = archive.Pack(w, src.Path)
	default:
		err = readFile(src.Path, w)
	}
	return err
}

type counter struct {
	r      io.Reader
	n      int64
	report func(done int64)
}

func (c *counter) Read(p []byte) (int, error) {
	n, err := c.r.Read(p)
	c.n += int64(n)
	c.report(c.n)
	return n, err
}

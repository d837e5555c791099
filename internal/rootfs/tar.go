package rootfs

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/sandstate/sandstate/schemas"
)

const (
	tarBlock = 512
	// MaxArchive leaves room for headers beside the files.
	MaxArchive = MaxBytes + 4<<30
	// maxPadding is far more than any tar program puts after the end.
	maxPadding = 64 << 20
)

var errCutShort = fmt.Errorf("the archive is cut short: %w", io.ErrUnexpectedEOF)

// Extract adds the entries of a whole, uncompressed tar. It reads r to its end,
// which has a decompressor verify its checksum.
func (t *Tree) Extract(r io.Reader) error {
	marked, err := t.unpack(r, t.Add)
	if err == nil && !marked {
		err = errCutShort
	}
	return err
}

// Apply is like Extract for a layer of a container image, and honours its
// whiteouts. A layer may lack the mark at a tar's end, since it has a digest.
func (t *Tree) Apply(r io.Reader) error {
	t.layer++
	_, err := t.unpack(r, t.apply)
	return err
}

// unpack reports whether the archive had the mark at its end.
func (t *Tree) unpack(r io.Reader, add func(*tar.Header, io.Reader) error) (marked bool, err error) {
	in, start := &markFinder{Reader: meter{r, &t.read}}, t.read
	archive := tar.NewReader(in)
	for {
		before := t.read - start
		in.watch(-before & (tarBlock - 1))
		h, err := archive.Next()
		switch {
		case errors.Is(err, io.EOF):
			marked = in.found()
			return marked, checkPadding(in)
		case before == 0 && errors.Is(err, tar.ErrHeader), t.read-start < tarBlock && errors.Is(err, io.ErrUnexpectedEOF):
			return false, errors.New("it is not a tar archive (plain, gzip, xz or zstd), or it is damaged or cut short")
		case err == nil || errors.Is(err, tar.ErrInsecurePath):
			err = add(h, archive)
		}
		if errors.Is(err, io.ErrUnexpectedEOF) {
			return false, errCutShort
		} else if err != nil {
			return false, err
		}
	}
}

// markFinder tells the mark at a tar's end from a cut after an extended header,
// which a [tar.Reader] also takes for the end.
type markFinder struct {
	io.Reader
	// past counts from where a header or the mark is due, and other is set once
	// anything but zeros has come there.
	past  int64
	other bool
}

// watch begins afresh, after so many bytes of padding.
func (m *markFinder) watch(padding int64) { m.past, m.other = -padding, false }

func (m *markFinder) found() bool { return m.past >= tarBlock && !m.other }

func (m *markFinder) Read(p []byte) (int, error) {
	n, err := m.Reader.Read(p)
	due := p[min(max(-m.past, 0), int64(n)):n]
	m.past, m.other = m.past+int64(n), m.other || len(bytes.TrimLeft(due, "\x00")) > 0
	return n, err
}

// checkPadding notices entries after the end, which is how a stretch that was
// overwritten with zeros looks.
func checkPadding(r io.Reader) error {
	buf := make([]byte, 32<<10)
	for total := 0; total <= maxPadding; {
		n, err := r.Read(buf)
		switch total += n; {
		case !bytes.Equal(buf[:n], zeros[:n]):
			return errors.New("the archive is damaged: data follows its end")
		case errors.Is(err, io.EOF):
			return nil
		case errors.Is(err, io.ErrUnexpectedEOF):
			return errCutShort
		case err != nil:
			return err
		}
	}
	return tooLarge("more than %v of padding after the archive", schemas.Size(maxPadding))
}

type meter struct {
	io.Reader
	total *int64
}

func (m meter) Read(p []byte) (int, error) {
	if *m.total > MaxArchive {
		return 0, tooLarge("more than %v of archives", schemas.Size(MaxArchive))
	}
	n, err := m.Reader.Read(p)
	*m.total += int64(n)
	return n, err
}

// Until returns a reader that fails once ctx has ended.
func Until(ctx context.Context, r io.Reader) io.Reader { return until{ctx, r} }

type until struct {
	ctx context.Context
	io.Reader
}

func (u until) Read(p []byte) (int, error) {
	if err := u.ctx.Err(); err != nil {
		return 0, err
	}
	return u.Reader.Read(p)
}

// WriteTar writes the tree as one tar. Equal trees give equal bytes.
func (t *Tree) WriteTar(ctx context.Context, w io.Writer) error {
	out, first := tar.NewWriter(w), map[*File]string{}
	names := map[*File]int{}
	for _, f := range t.All() {
		names[f]++
	}
	buf := make([]byte, len(zeros))
	for name, f := range t.All() {
		h := f.header(name)
		if target, written := first[f]; written {
			h.Typeflag, h.Linkname, h.Size, h.PAXRecords = tar.TypeLink, target, 0, nil
		} else if names[f] > 1 {
			first[f] = name
		}
		err := out.WriteHeader(h)
		if err == nil {
			_, err = io.CopyBuffer(out, Until(ctx, io.LimitReader(t.Open(f), h.Size)), buf)
		}
		if err != nil {
			return fmt.Errorf("pack %.200q: %w", name, err)
		}
	}
	return out.Close()
}

func (f *File) header(name string) *tar.Header {
	h := &tar.Header{
		Format: tar.FormatPAX, Typeflag: f.Type, Name: name, Linkname: f.Target, Size: f.Size,
		Mode: int64(f.Mode), Uid: int(f.UID), Gid: int(f.GID), ModTime: f.ModTime, PAXRecords: map[string]string{},
	}
	for key, value := range f.Xattrs {
		h.PAXRecords[xattrRecord+key] = value
	}
	return h
}

package transfer

import (
	"errors"
	"io"
	"strings"
	"sync"

	"github.com/sandstate/sandstate/internal/archive"
	"github.com/sandstate/sandstate/internal/guestproto"
)

// sink is where an upload's bytes go.
type sink interface {
	io.Writer
	// commit follows the last byte.
	commit() error
	// release ends every sink, and removes what was not committed.
	release()
}

type upload struct {
	mu     sync.Mutex
	sink   sink // nil before the first piece and after the last
	result guestproto.WriteResult
	done   bool // committed
	lost   bool // failed or abandoned
}

// Write takes one piece of an upload. After an error other than a gap the
// transfer is forgotten, and may begin again at offset zero.
func (f *Files) Write(req guestproto.WriteRequest) (guestproto.WriteResult, error) {
	path, err := f.locate(req.Transfer, req.Path, req.Offset)
	switch {
	case err != nil:
		return guestproto.WriteResult{}, err
	case req.Mode > 0o7777:
		return guestproto.WriteResult{}, invalid("%#o is not a file mode", req.Mode)
	case !req.Tar && strings.HasSuffix(req.Path, "/"):
		return guestproto.WriteResult{}, invalid("%.400q names a folder: add the file's name", req.Path)
	case req.Transfer == "" && req.More:
		return guestproto.WriteResult{}, invalid("an upload of several pieces needs a transfer name")
	case req.Transfer == "":
		return new(upload).write(path, req)
	}
	// An upload leaves uploads only after it has entered results, so looking
	// in this order cannot miss it.
	u, open := f.uploads.get(req.Transfer, nil)
	if result, done := f.results.get(req.Transfer, nil); done {
		return (&upload{result: result, done: true}).write(path, req)
	}
	if !open {
		if req.Offset > 0 {
			return guestproto.WriteResult{}, guestproto.Gap("the upload", 0, req.Offset)
		}
		u, _ = f.uploads.get(req.Transfer, func() *upload { return new(upload) })
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	result, err := u.write(path, req)
	if u.done {
		f.results.get(req.Transfer, func() guestproto.WriteResult { return u.result })
	}
	if u.done || u.lost {
		f.uploads.remove(req.Transfer, u)
	}
	return result, err
}

func (u *upload) write(path string, req guestproto.WriteRequest) (guestproto.WriteResult, error) {
	have, end := u.result.Size, req.Offset+int64(len(req.Data))
	switch {
	case u.lost && req.Offset > 0:
		return u.result, guestproto.Gap("the upload", 0, req.Offset)
	case u.done && end > have, !req.More && end < have:
		return u.result, invalid("the upload has %d bytes, which does not fit a piece that ends at %d", have, end)
	case u.done:
		return u.result, nil
	case req.Offset > have:
		return u.result, guestproto.Gap("the upload", have, req.Offset)
	case u.lost:
		return u.result, guestproto.Errorf(guestproto.CodeNoCapacity, "the upload was dropped as it began: try again")
	}
	err := u.advance(path, req)
	if u.lost, u.done = err != nil, err == nil && !req.More; u.lost || u.done {
		u.release()
	}
	return u.result, fileError("write", u.result.Path, err)
}

func (u *upload) advance(path string, req guestproto.WriteRequest) error {
	if u.sink == nil {
		u.result.Path = path
		if req.Tar {
			u.sink = newUnpacking(path)
		} else {
			file, err := newReplacement(path, req.Mode)
			if err != nil {
				return err
			}
			u.sink = file
		}
	}
	if seen := u.result.Size - req.Offset; seen < int64(len(req.Data)) {
		n, err := u.sink.Write(req.Data[seen:])
		if u.result.Size += int64(n); err != nil {
			return err
		}
	}
	if req.More {
		return nil
	}
	return u.sink.commit()
}

func (u *upload) release() {
	if u.sink != nil {
		u.sink.release()
		u.sink = nil
	}
}

func (u *upload) abandon() {
	go func() {
		u.mu.Lock()
		defer u.mu.Unlock()
		u.lost = !u.done
		u.release()
	}()
}

// unpacking is a sink that extracts a tar as it arrives.
type unpacking struct {
	*io.PipeWriter
	done chan struct{}
	err  error
}

func newUnpacking(dir string) *unpacking {
	r, w := io.Pipe()
	u := &unpacking{PipeWriter: w, done: make(chan struct{})}
	go func() {
		defer close(u.done)
		if u.err = archive.Unpack(r, dir); u.err == nil {
			_, _ = io.Copy(io.Discard, r) // the padding after the end marker
		}
		_ = r.CloseWithError(u.err)
	}()
	return u
}

func (u *unpacking) commit() error {
	_ = u.Close()
	<-u.done
	return u.err
}

func (u *unpacking) release() {
	_ = u.CloseWithError(errAbandoned)
	<-u.done
}

var errAbandoned = errors.New("the transfer was abandoned")

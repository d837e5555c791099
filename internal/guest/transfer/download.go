package transfer

import (
	"bufio"
	"errors"
	"io"
	"os"
	"sync"
	"syscall"

	"github.com/sandstate/sandstate/internal/archive"
	"github.com/sandstate/sandstate/internal/guestproto"
)

// Read returns one piece of a file or of a tar.
func (f *Files) Read(req guestproto.ReadRequest) (guestproto.ReadResult, error) {
	path, err := f.locate(req.Transfer, req.Path, req.Offset)
	if err != nil {
		return guestproto.ReadResult{}, err
	}
	var res guestproto.ReadResult
	if req.Tar {
		res, err = f.readTar(path, req)
	} else if res, err = describe(path); err == nil && !res.Dir {
		res.Data, res.More, err = readAt(path, res.Size, req.Offset, guestproto.PieceLimit(req.Limit))
	}
	return res, fileError("read", path, err)
}

// describe refuses all but files and folders before anything opens them, since
// opening a device or a FIFO can block or have effects.
func describe(path string) (guestproto.ReadResult, error) {
	info, err := os.Stat(path)
	if errors.Is(err, syscall.ENOTDIR) {
		err = syscall.ENOENT
	}
	if err != nil {
		return guestproto.ReadResult{}, err
	}
	res := guestproto.ReadResult{Mode: info.Sys().(*syscall.Stat_t).Mode & 0o7777, ModTime: info.ModTime().UnixNano(), Dir: info.IsDir()}
	if info.Mode().IsRegular() {
		res.Size = info.Size()
	} else if !res.Dir {
		return res, invalid("%.400q is neither a regular file nor a folder", path)
	}
	return res, nil
}

// readAt takes size as a hint only, because the files of /proc and /sys do not
// tell theirs. It reads one byte past the limit to learn whether there is more.
func readAt(path string, size, offset int64, limit int) (data []byte, more bool, err error) {
	fd, err := syscall.Open(path, syscall.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOCTTY|syscall.O_CLOEXEC, 0)
	if err != nil {
		return nil, false, err
	}
	defer func() { _ = syscall.Close(fd) }()
	data = make([]byte, 0, min(int64(limit), max(size-offset, 16<<10))+1)
	for len(data) <= limit {
		if len(data) == cap(data) {
			data = append(make([]byte, 0, limit+1), data...)
		}
		n, err := syscall.Pread(fd, data[len(data):cap(data)], offset+int64(len(data)))
		switch {
		case n > 0:
			data = data[:len(data)+n]
		case err == nil, err == syscall.EAGAIN: // such as /proc/kmsg with nothing to say
			return data, false, nil
		case err != syscall.EINTR:
			return nil, false, err
		}
	}
	return data[:limit], true, nil
}

// download is a tar that is packed as fast as it is read.
type download struct {
	pipe *io.PipeReader

	mu     sync.Mutex
	tar    *bufio.Reader
	offset int64 // of latest
	latest guestproto.ReadResult
}

func newDownload(path string, about guestproto.ReadResult) *download {
	r, w := io.Pipe()
	go func() { _ = w.CloseWithError(archive.Pack(w, path)) }()
	about.More = true
	return &download{pipe: r, tar: bufio.NewReader(r), latest: about}
}

func (d *download) abandon() { _ = d.pipe.Close() }

var errStreamLost = guestproto.Errorf(guestproto.CodeInterrupted, "the download cannot continue at this offset: begin a new one")

func (f *Files) readTar(path string, req guestproto.ReadRequest) (guestproto.ReadResult, error) {
	if req.Transfer == "" {
		return guestproto.ReadResult{}, invalid("reading a tar needs a transfer name")
	}
	d, ok := f.downloads.get(req.Transfer, nil)
	if !ok {
		if req.Offset > 0 {
			return guestproto.ReadResult{}, errStreamLost
		}
		about, err := describe(path)
		if err != nil {
			return about, err
		}
		d, _ = f.downloads.get(req.Transfer, func() *download { return newDownload(path, about) })
	}
	res, err := d.read(req.Offset, guestproto.PieceLimit(req.Limit))
	if err != nil && !errors.Is(err, errStreamLost) {
		f.downloads.remove(req.Transfer, d)
	}
	return res, err
}

// read serves any offset within the latest piece or right after it.
func (d *download) read(offset int64, limit int) (guestproto.ReadResult, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	end := d.offset + int64(len(d.latest.Data))
	if offset < d.offset || offset > end {
		return guestproto.ReadResult{}, errStreamLost
	}
	if offset == end && d.latest.More {
		data := make([]byte, limit)
		var n int
		var err error
		for n < limit && err == nil {
			var read int
			read, err = d.tar.Read(data[n:])
			n += read
		}
		if err == nil {
			_, err = d.tar.Peek(1)
		}
		if errors.Is(err, io.ErrClosedPipe) {
			return guestproto.ReadResult{}, errStreamLost
		}
		if err != nil && err != io.EOF {
			return guestproto.ReadResult{}, err
		}
		d.offset, d.latest.Data, d.latest.More = offset, data[:n], err == nil
	}
	res := d.latest
	if res.Data = res.Data[offset-d.offset:]; len(res.Data) > limit {
		res.Data, res.More = res.Data[:limit], true
	}
	return res, nil
}

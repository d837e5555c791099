package rootfs

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
)

// TempFile makes a file in dir that has no name, and so lasts only while it is open.
func TempFile(dir string) (*os.File, error) {
	f, err := os.CreateTemp(dir, "sandstate-image-")
	if err != nil {
		return nil, fmt.Errorf("make a temporary file: %w", err)
	}
	if err := os.Remove(f.Name()); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

var zeros [128 << 10]byte

// spool holds the contents of files, one after another.
type spool struct {
	file *os.File
	size int64
	buf  [len(zeros)]byte
}

// append leaves long runs of zeros as holes, so a sparse file takes no room.
func (s *spool) append(content io.Reader) (offset, size int64, err error) {
	offset = s.size
	for end := false; !end; {
		n := 0
		// io.ReadFull would not tell a short file from one that is cut short.
		for n < len(s.buf) && !end {
			more, err := content.Read(s.buf[n:])
			if n, end = n+more, errors.Is(err, io.EOF); err != nil && !end {
				return 0, 0, err
			}
		}
		if bytes.Equal(s.buf[:n], zeros[:n]) {
			err = s.file.Truncate(s.size + int64(n))
		} else {
			_, err = s.file.WriteAt(s.buf[:n], s.size)
		}
		if s.size += int64(n); err != nil {
			return 0, 0, err
		}
	}
	return offset, s.size - offset, nil
}

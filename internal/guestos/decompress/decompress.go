// Package decompress reads the formats that kernels, modules and tarballs come in.
package decompress

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"io"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
	"github.com/ulikunitz/xz"
)

// Reader returns the contents of a gzip, xz, zstd or lz4 stream, which it
// tells apart by their first bytes. Any other stream is returned as it is.
func Reader(r io.Reader) (io.Reader, error) {
	in := bufio.NewReaderSize(r, 1<<16)
	head, _ := in.Peek(6) // a short stream is not compressed, and a read error comes again
	starts := func(magic string) bool { return bytes.HasPrefix(head, []byte(magic)) }
	switch {
	case starts("\x1f\x8b"):
		return newPaddedGzip(in)
	case starts("\xfd7zXZ\x00"):
		return xz.NewReader(in)
	case starts("\x28\xb5\x2f\xfd"), starts("\x50\x2a\x4d\x18"): // pzstd begins with a skippable frame
		// Without concurrency the decoder holds nothing that needs closing.
		return zstd.NewReader(in, zstd.WithDecoderConcurrency(1))
	case starts("\x02\x21\x4c\x18"), starts("\x04\x22\x4d\x18"):
		return lz4.NewReader(in), nil
	}
	return in, nil
}

// Bytes is [Reader] for data in memory.
func Bytes(data []byte) ([]byte, error) {
	r, err := Reader(bytes.NewReader(data))
	if err != nil {
		return nil, err
	}
	return io.ReadAll(r)
}

// maxPadding is far more than any tar program pads its output with.
const maxPadding = 1 << 20

// paddedGzip reads gzip members one after another. Like gzip itself it allows
// zeros after the last, which BSD tar adds when it writes to a pipe.
type paddedGzip struct {
	in     *bufio.Reader
	member *gzip.Reader
	err    error
}

func newPaddedGzip(in *bufio.Reader) (io.Reader, error) {
	member, err := gzip.NewReader(in)
	if err != nil {
		return nil, err
	}
	member.Multistream(false)
	return &paddedGzip{in: in, member: member}, nil
}

func (g *paddedGzip) Read(p []byte) (n int, _ error) {
	for g.err == nil && n == 0 && len(p) > 0 {
		if n, g.err = g.member.Read(p); errors.Is(g.err, io.EOF) {
			g.err = g.next()
		}
	}
	if n > 0 {
		return n, nil
	}
	return 0, g.err
}

// next starts another member, or returns [io.EOF] if only padding is left.
func (g *paddedGzip) next() error {
	head, err := g.in.Peek(1)
	if err != nil {
		return err
	}
	if head[0] != 0 {
		defer g.member.Multistream(false)
		return g.member.Reset(g.in)
	}
	rest, err := io.ReadAll(io.LimitReader(g.in, maxPadding+1))
	if err == nil && (len(rest) > maxPadding || len(bytes.TrimLeft(rest, "\x00")) > 0) {
		err = gzip.ErrHeader
	}
	return cmp.Or(err, io.EOF)
}

// Package decompress reads the formats that kernels, modules and tarballs come in.
package decompress

import (
	"bufio"
	"bytes"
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
		return gzip.NewReader(in)
	case starts("\xfd7zXZ\x00"):
		return xz.NewReader(in)
	case starts("\x28\xb5\x2f\xfd"):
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

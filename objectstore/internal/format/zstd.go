package format

import (
	"fmt"
	"runtime"
	"sync"

	"github.com/klauspost/compress/zstd"
)

// The coders are shared by the process, which bounds their tables and the
// cores that they can take from running guests.
const maxCoders = 8

var encoder = sync.OnceValue(func() *zstd.Encoder {
	return must(zstd.NewWriter(nil,
		zstd.WithEncoderLevel(zstd.SpeedFastest),
		zstd.WithEncoderConcurrency(min(runtime.GOMAXPROCS(0), maxCoders)),
		zstd.WithWindowSize(PartSize),
		zstd.WithEncoderCRC(false), // every chunk has a SHA-256
		zstd.WithZeroFrames(true)))
})

var decoder = sync.OnceValue(func() *zstd.Decoder {
	return must(zstd.NewReader(nil,
		zstd.WithDecoderConcurrency(min(runtime.GOMAXPROCS(0), maxCoders)),
		zstd.WithDecodeAllCapLimit(true)))
})

// must is for constructors that fail only on bad options.
func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// Compress appends plain to buf, as one zstd frame.
func Compress(buf, plain []byte) []byte { return encoder().EncodeAll(plain, buf) }

// Decompress decodes chunk into plain, which it must fill exactly.
func Decompress(plain, chunk []byte) error {
	out, err := decoder().DecodeAll(chunk, plain[:0:len(plain)])
	if err != nil {
		return err
	}
	if len(out) != len(plain) {
		return fmt.Errorf("decodes to %d bytes, not %d", len(out), len(plain))
	}
	if len(out) > 0 && &out[0] != &plain[0] {
		copy(plain, out)
	}
	return nil
}

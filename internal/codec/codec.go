// Package codec is msgpack behind a guard.
//
// The library allocates whatever length its input claims and recurses without
// limit, so five bytes can end the process. Unmarshal first walks the input,
// allocating nothing, and passes on only what is really there.
package codec

import (
	"bytes"
	"errors"
	"fmt"

	"github.com/vmihailenco/msgpack/v5"
)

// MaxDepth is how deeply arrays and maps may nest.
const MaxDepth = 16

// MaxValues is how many values one document may hold. It bounds the memory
// that one-byte values can claim when each decodes into a struct.
const MaxValues = 1 << 16

// ErrMalformed is wrapped by every error of Unmarshal.
var ErrMalformed = errors.New("malformed msgpack")

// Marshal encodes v. It refuses what Unmarshal would, so that nothing is
// stored that cannot be read back.
func Marshal(v any) ([]byte, error) {
	var buf bytes.Buffer
	enc := msgpack.GetEncoder()
	defer msgpack.PutEncoder(enc)
	enc.Reset(&buf)
	enc.UseCompactInts(true)
	if err := enc.Encode(v); err != nil {
		return nil, fmt.Errorf("encode msgpack: %w", err)
	}
	if err := check(buf.Bytes()); err != nil {
		return nil, fmt.Errorf("encode msgpack: %w", err)
	}
	return buf.Bytes(), nil
}

// Unmarshal decodes exactly one value into v, skipping unknown fields.
//
// The library narrows integers and pads byte arrays in silence, so decode into
// int64 and []byte, and check ranges and lengths afterwards.
func Unmarshal(data []byte, v any) (err error) {
	if err := check(data); err != nil {
		return fmt.Errorf("%w: %w", ErrMalformed, err)
	}
	defer func() {
		if r := recover(); r != nil {
			err = fmt.Errorf("%w: %v", ErrMalformed, r)
		}
	}()
	if err := msgpack.Unmarshal(data, v); err != nil {
		return fmt.Errorf("%w: %w", ErrMalformed, err)
	}
	return nil
}

var errTruncated = errors.New("a length runs past the end")

func check(data []byte) error {
	var left [MaxDepth + 1]uint64 // values still due at each depth
	left[0] = 1
	for depth, values := 0, 0; ; {
		for left[depth] == 0 {
			if depth == 0 {
				if len(data) > 0 {
					return fmt.Errorf("%d trailing bytes", len(data))
				}
				return nil
			}
			depth--
		}
		left[depth]--
		if values++; values > MaxValues {
			return fmt.Errorf("more than %d values", MaxValues)
		}
		size, children, err := measure(data)
		if err != nil {
			return err
		}
		if size+children > uint64(len(data)) {
			return errTruncated
		}
		data = data[size:]
		if children > 0 {
			if depth++; depth > MaxDepth {
				return fmt.Errorf("nested deeper than %d", MaxDepth)
			}
			left[depth] = children
		}
	}
}

// measure returns the bytes that the first value of data takes by itself, and
// the number of values nested directly in it.
func measure(data []byte) (size, children uint64, err error) {
	if len(data) == 0 {
		return 0, 0, errTruncated
	}
	// counted reads a big-endian count of the given width after the tag.
	counted := func(width uint64) (header, n uint64) {
		if uint64(len(data)) > width {
			for _, b := range data[1 : 1+width] {
				n = n<<8 | uint64(b)
			}
		}
		return 1 + width, n
	}
	switch tag := data[0]; {
	case tag <= 0x7f, tag >= 0xe0, tag == 0xc0, tag == 0xc2, tag == 0xc3: // small integer, nil, bool
		return 1, 0, nil
	case tag <= 0x8f: // short map
		return 1, 2 * uint64(tag&0x0f), nil
	case tag <= 0x9f: // short array
		return 1, uint64(tag & 0x0f), nil
	case tag <= 0xbf: // short string
		return 1 + uint64(tag&0x1f), 0, nil
	case tag >= 0xc4 && tag <= 0xc6: // bytes
		header, n := counted(1 << (tag - 0xc4))
		return header + n, 0, nil
	case tag >= 0xca && tag <= 0xd3: // float, integer
		return 1 + 1<<(tag&3), 0, nil
	case tag >= 0xd9 && tag <= 0xdb: // string
		header, n := counted(1 << (tag - 0xd9))
		return header + n, 0, nil
	case tag == 0xdc, tag == 0xdd: // array
		header, n := counted(2 << (tag - 0xdc))
		return header, n, nil
	case tag == 0xde, tag == 0xdf: // map
		header, n := counted(2 << (tag - 0xde))
		return header, 2 * n, nil
	default:
		return 0, 0, fmt.Errorf("unsupported type %#x", tag)
	}
}

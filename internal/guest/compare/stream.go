package compare

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"strings"
)

// A stream is a permanent format, since a snapshot keeps its agent while hosts
// upgrade. Each change is its kind and its type, a byte each; three uvarints:
// its size, how many bytes its path shares with the one before, and how many
// follow; and those bytes.

// ErrMalformed marks a stream that no walk could have given.
var ErrMalformed = errors.New("the list of changes is malformed")

// Encode returns a visitor that writes changes to w.
func Encode(w io.Writer) func(Change) error {
	var last string
	var record []byte
	return func(c Change) error {
		shared := commonPrefix(last, c.Path)
		record = append(record[:0], byte(c.Kind), byte(c.Type))
		for _, n := range [...]int64{c.Size, int64(shared), int64(len(c.Path) - shared)} {
			record = binary.AppendUvarint(record, uint64(n))
		}
		record, last = append(record, c.Path[shared:]...), c.Path
		_, err := w.Write(record)
		return err
	}
}

// Decode calls visit for each change in a stream, until that fails or r ends.
// It trusts nothing: what visit sees has clean, absolute, bounded paths in the
// order of a walk. Errors of r and of visit are returned as they are.
func Decode(r io.Reader, visit func(Change) error) error {
	in := bufio.NewReader(r)
	for last := ""; ; {
		if _, err := in.Peek(1); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		c, err := decode(in, last)
		if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			err = malformed("it is cut short")
		}
		if err == nil {
			err = c.check(last)
		}
		if err == nil {
			err = visit(c)
		}
		if err != nil {
			return err
		}
		last = c.Path
	}
}

func decode(in *bufio.Reader, last string) (c Change, err error) {
	var head [2]byte
	if _, err := io.ReadFull(in, head[:]); err != nil {
		return c, err
	}
	size, err := number(in, math.MaxInt64)
	if err != nil {
		return c, err
	}
	shared, err := number(in, uint64(len(last)))
	if err != nil {
		return c, err
	}
	length, err := number(in, MaxPath-shared)
	if err != nil {
		return c, err
	}
	rest := make([]byte, length)
	_, err = io.ReadFull(in, rest)
	return Change{Path: last[:shared] + string(rest), Kind: Kind(head[0]), Type: Type(head[1]), Size: int64(size)}, err
}

// number differs from binary.ReadUvarint in telling bad data from a failed read.
func number(in *bufio.Reader, limit uint64) (n uint64, err error) {
	for shift := 0; shift < 63; shift += 7 {
		b, err := in.ReadByte()
		if err != nil {
			return 0, err
		}
		if n |= uint64(b&0x7f) << shift; b < 0x80 && n <= limit {
			return n, nil
		} else if b < 0x80 {
			break
		}
	}
	return 0, malformed("a number is out of range")
}

func (c Change) check(last string) error {
	switch {
	case c.Kind != Added && c.Kind != Changed && c.Kind != Removed:
		return malformed("a change is of no known kind")
	case c.Type != File && c.Type != Dir && c.Type != Symlink && c.Type != Other:
		return malformed("a file is of no known type")
	case !isClean(c.Path):
		return malformed("a path is not clean and absolute")
	case !precedes(last, c.Path):
		return malformed("it is out of order")
	}
	return nil
}

func isClean(path string) bool {
	names, absolute := strings.CutPrefix(path, "/")
	if !absolute || names == "" {
		return absolute
	}
	for name := range strings.SplitSeq(names, "/") {
		if name == "" || name == "." || name == ".." {
			return false
		}
	}
	return !strings.Contains(names, "\x00")
}

// precedes reports whether a walk comes to a before b: byte order, with the
// slash as the least byte.
func precedes(a, b string) bool {
	n := commonPrefix(a, b)
	if n == len(a) || n == len(b) {
		return len(a) < len(b)
	}
	return a[n] == '/' || b[n] != '/' && a[n] < b[n]
}

func commonPrefix(a, b string) (n int) {
	if strings.HasPrefix(b, a) { // far quicker on the way down a deep tree
		return len(a)
	}
	for n < len(a) && n < len(b) && a[n] == b[n] {
		n++
	}
	return n
}

func malformed(why string) error { return fmt.Errorf("%w: %s", ErrMalformed, why) }

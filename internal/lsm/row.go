package lsm

import (
	"encoding/binary"
	"encoding/hex"
	"errors"
)

// Row is a key with a value, or the deletion of a key or of a range of keys.
type Row struct {
	Key   string
	Value []byte
	// Objects lists the ids of those that the row keeps from collection.
	Objects []string
	// Expires is when a flush may drop the row, in seconds since 1970, or zero. Until
	// one has, it is read like any other.
	Expires int64
	// Deleted removes Key or, if End is set, all from Key to before End.
	Deleted bool
	End     string
}

// Range is the keys from From to before To.
type Range struct{ From, To string }

// Prefix returns the keys that begin with prefix, which has a byte below 255.
func Prefix(prefix string) Range {
	end := []byte(prefix)
	for end[len(end)-1] == 0xff {
		end = end[:len(end)-1]
	}
	end[len(end)-1]++
	return Range{prefix, string(end)}
}

// Only returns the range of one key.
func Only(key string) Range { return Range{key, key + "\x00"} }

// Deletion returns the row that removes a range.
func (r Range) Deletion() Row {
	if r == Only(r.From) {
		return Row{Key: r.From, Deleted: true}
	}
	return Row{Key: r.From, Deleted: true, End: r.To}
}

const idSize = 32

// The bits that say what follows a row's key.
const (
	isDeleted = 1 << iota
	hasExpiry
	hasObjects
)

var errMalformed = errors.New("its rows are malformed")

func appendText[T string | []byte](out []byte, text T) []byte {
	return append(binary.AppendUvarint(out, uint64(len(text))), text...)
}

// Append encodes the row. Its objects must be ids.
func (r *Row) Append(out []byte) []byte {
	out = appendText(out, r.Key)
	if r.Deleted {
		return appendText(append(out, isDeleted), r.End)
	}
	flags := len(out)
	if out = append(out, 0); r.Expires != 0 {
		out[flags] |= hasExpiry
		out = binary.AppendUvarint(out, uint64(r.Expires))
	}
	if len(r.Objects) > 0 {
		out[flags] |= hasObjects
		out = binary.AppendUvarint(out, uint64(idSize*len(r.Objects)))
		for _, id := range r.Objects {
			out, _ = hex.AppendDecode(out, []byte(id))
		}
	}
	return appendText(out, r.Value)
}

// decoder gives zeros once it has failed.
type decoder struct {
	rest []byte
	err  error
}

func (d *decoder) more() bool { return len(d.rest) > 0 }

func (d *decoder) fail() { d.rest, d.err = nil, errMalformed }

func (d *decoder) number() uint64 {
	n, size := binary.Uvarint(d.rest)
	if size <= 0 {
		d.fail()
		return 0
	}
	d.rest = d.rest[size:]
	return n
}

func (d *decoder) bytes() (data []byte) {
	if n := d.number(); n <= uint64(len(d.rest)) {
		data, d.rest = d.rest[:n:n], d.rest[n:]
	} else {
		d.fail()
	}
	return data
}

// Decode reads rows that lie end to end. They share data's memory.
func Decode(data []byte) (rows []*Row, err error) {
	d := decoder{rest: data}
	for d.more() {
		r := &Row{Key: string(d.bytes())}
		flags := d.number()
		if rows = append(rows, r); flags == isDeleted {
			r.Deleted, r.End = true, string(d.bytes())
			continue
		}
		if flags&hasExpiry != 0 {
			r.Expires = int64(d.number())
		}
		var ids []byte
		if flags&hasObjects != 0 {
			ids = d.bytes()
		}
		for ; len(ids) >= idSize; ids = ids[idSize:] {
			r.Objects = append(r.Objects, hex.EncodeToString(ids[:idSize]))
		}
		if r.Value = d.bytes(); len(ids) > 0 || flags&^(hasExpiry|hasObjects) != 0 {
			d.fail()
		}
	}
	return rows, d.err
}

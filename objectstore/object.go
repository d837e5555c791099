package objectstore

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/sandstate/sandstate/objectstore/internal/bucket"
	"github.com/sandstate/sandstate/objectstore/internal/format"
	"github.com/sandstate/sandstate/schemas"
)

// object is a verified root, and where its chunks were last seen.
type object struct {
	id    string
	root  *format.Root
	place atomic.Pointer[bucket.Place]
	// drift is how far off the last hint was. In a copied stream its
	// neighbours are off by as much.
	drift atomic.Uint64
}

// record is an object as stored, without its frames.
type record struct {
	Place bucket.Place `msgpack:"place"`
	Root  []byte       `msgpack:"root"`
	Parts [][]byte     `msgpack:"parts"`
	// Hints is the stream sequence of every frame, packed.
	Hints []byte `msgpack:"hints"`
}

func checkID(id string) error {
	if !format.ValidID(id) {
		return schemas.Errorf(schemas.CodeInvalid, "%q is not an object id", id)
	}
	return nil
}

func corrupt(id, what string, args ...any) error {
	return schemas.Errorf(schemas.CodeCorrupt, "object %s is damaged: %s", id, fmt.Sprintf(what, args...))
}

// newObject checks a root chunk against its id and parses it.
func newObject(id string, chunk []byte, place bucket.Place) (*object, error) {
	if format.ID(chunk) != id {
		return nil, corrupt(id, "the root of its index is missing or does not match the id")
	}
	root, err := format.DecodeRoot(chunk)
	if newer, ok := errors.AsType[*format.NewerError](err); ok {
		return nil, schemas.Errorf(schemas.CodeIncompatible, "object %s %v", id, newer)
	} else if err != nil {
		return nil, corrupt(id, "index: %v", err)
	}
	o := &object{id: id, root: root}
	o.place.Store(&place)
	return o, nil
}

// chunkName is what errors call chunk n.
func (o *object) chunkName(n int64) string {
	switch {
	case n < o.root.Frames:
		return fmt.Sprintf("frame %d", n)
	case o.root.Kind == format.KindLayer:
		return fmt.Sprintf("index part %d", n-o.root.Frames)
	default:
		return fmt.Sprintf("part %d", n-o.root.Frames)
	}
}

// intact reports whether parts are the ones that the root names.
func (o *object) intact(parts [][]byte) bool {
	if len(parts) != format.PartCount(o.root.Size) {
		return false
	}
	for i, part := range parts {
		if sha256.Sum256(part) != o.root.PartHash(i) {
			return false
		}
	}
	return true
}

// body decodes the object's body from its verified parts.
func (o *object) body(parts [][]byte) ([]byte, error) {
	if len(parts) == 0 {
		parts = [][]byte{o.root.Body}
	}
	body := make([]byte, o.root.Size)
	for i, part := range parts {
		plain := body[i*format.PartSize:]
		if err := format.Decompress(plain[:min(len(plain), format.PartSize)], part); err != nil {
			return nil, corrupt(o.id, "%s: %v", o.chunkName(o.root.Frames+int64(i)), err)
		}
	}
	return body, nil
}

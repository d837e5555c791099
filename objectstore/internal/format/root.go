// Package format encodes and decodes the bytes of stored objects, as
// docs/formats.md defines them. It does no I/O.
//
// An object is a run of chunks: frames of pages, then the parts of its body,
// then its root. The id is the hash of the root, the root holds or hashes the
// body, and a layer's body, its index, hashes the frames.
package format

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"

	"github.com/sandstate/sandstate/internal/codec"
)

const (
	// Version is the newest format that this package reads, and the one it writes.
	Version = 1
	// PageSize is the unit in which blobs change.
	PageSize = 4096
	// MaxPages bounds page numbers, so that byte offsets fit an int64.
	MaxPages = 1 << 50
	// PartSize is the most that any chunk decodes to. A larger body is cut
	// into parts of this size.
	PartSize = 256 << 10
	// NonceSize is the length of a root's nonce.
	NonceSize = 16
	// MaxBody keeps the hashes of a body's parts within one message.
	MaxBody = 1<<31 - 1

	// rootMagic opens a skippable zstd frame, so an object is a zstd stream.
	rootMagic = 0x184d2a53
)

// The kinds of object.
const (
	KindContent = "content"
	KindLayer   = "layer"
)

// Hash is a SHA-256 digest.
type Hash = [sha256.Size]byte

// Root is an object's last chunk.
type Root struct {
	Version int64  `msgpack:"v"`
	Kind    string `msgpack:"kind"`
	Nonce   []byte `msgpack:"nonce"`
	// Frames is the number of chunks that precede the parts.
	Frames int64 `msgpack:"frames,omitempty"`
	// Size is the length of the body, decoded.
	Size int64 `msgpack:"size"`
	// Body is the compressed body, if that has no parts.
	Body []byte `msgpack:"body,omitempty"`
	// Parts is the hash of each part, end to end.
	Parts []byte `msgpack:"parts,omitempty"`
}

// NewerError reports an intact object that a later release wrote.
type NewerError struct{ Version int64 }

func (e *NewerError) Error() string {
	return fmt.Sprintf("has format version %d, and this release reads up to %d: upgrade sandstate", e.Version, Version)
}

// ID returns the id of the object whose last chunk is root.
func ID(root []byte) string {
	sum := sha256.Sum256(root)
	return hex.EncodeToString(sum[:])
}

// ValidID reports whether id could be an object's id.
func ValidID(id string) bool {
	sum, err := hex.DecodeString(id)
	return err == nil && len(sum) == sha256.Size && hex.EncodeToString(sum) == id
}

// PartCount returns the number of parts that a body of this size has.
func PartCount(size int64) int {
	if size <= PartSize {
		return 0
	}
	return int((size + PartSize - 1) / PartSize)
}

// PartHash returns the hash of part i.
func (r *Root) PartHash(i int) Hash { return Hash(r.Parts[i*sha256.Size:]) }

// Encode returns the root as a chunk.
func (r *Root) Encode() ([]byte, error) {
	doc, err := codec.Marshal(r)
	if err != nil {
		return nil, err
	}
	chunk := binary.LittleEndian.AppendUint32(make([]byte, 0, 8+len(doc)), rootMagic)
	chunk = binary.LittleEndian.AppendUint32(chunk, uint32(len(doc)))
	return append(chunk, doc...), nil
}

// DecodeRoot parses a root chunk. The caller checks it against the id first,
// so that damage is never taken for a *[NewerError].
func DecodeRoot(chunk []byte) (*Root, error) {
	if len(chunk) < 8 || binary.LittleEndian.Uint32(chunk) != rootMagic ||
		int64(binary.LittleEndian.Uint32(chunk[4:])) != int64(len(chunk)-8) {
		return nil, errors.New("not a root")
	}
	// A later version may give the other fields other types.
	var head struct {
		Version int64 `msgpack:"v"`
	}
	if err := codec.Unmarshal(chunk[8:], &head); err != nil {
		return nil, err
	}
	if head.Version > Version {
		return nil, &NewerError{head.Version}
	}
	r := new(Root)
	if err := codec.Unmarshal(chunk[8:], r); err != nil {
		return nil, err
	}
	if r.Version < 1 || len(r.Nonce) != NonceSize || r.Size < 0 || r.Size > MaxBody ||
		r.Frames < 0 || r.Frames > r.Size/sha256.Size || len(r.Parts) != PartCount(r.Size)*sha256.Size {
		return nil, errors.New("inconsistent root")
	}
	return r, nil
}

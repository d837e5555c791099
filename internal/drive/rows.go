package drive

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"iter"
	"slices"
	"strings"
	"syscall"
	"unicode"

	"github.com/sandstate/sandstate/internal/codec"
	"github.com/sandstate/sandstate/internal/content"
	"github.com/sandstate/sandstate/internal/guestproto"
	"github.com/sandstate/sandstate/internal/lsm"
	"github.com/sandstate/sandstate/internal/table"
	"github.com/sandstate/sandstate/schemas"
)

// The values of rows are msgpack, and a permanent format.
type (
	// node is a file, a folder or a link. Each has one name, so there are no hard links.
	node struct {
		guestproto.Attr `msgpack:",inline"`
		Parent          uint64 `msgpack:"parent,omitempty"`
		Name            []byte `msgpack:"name,omitempty"`
		Entries         int64  `msgpack:"entries,omitempty"`
		// Removed says that it stays only for those who have it open.
		Removed bool `msgpack:"removed,omitempty"`
	}
	entry struct {
		ID   uint64 `msgpack:"id"`
		Type uint32 `msgpack:"type"`
	}
	// version is a file's contents. The row's objects are its layers.
	version struct {
		Size int64  `msgpack:"size"`
		Data []byte `msgpack:"data,omitempty"`
	}
	summary struct {
		Files int64 `msgpack:"files"`
		Bytes int64 `msgpack:"bytes"`
		// Moves is the sequence of the last event that moved or removed a folder.
		Moves uint64 `msgpack:"moves"`
	}
)

const summaryKey = "s"

func keyOf(prefix string, numbers ...uint64) string {
	key := []byte(prefix)
	for _, n := range numbers {
		key = binary.BigEndian.AppendUint64(key, n)
	}
	return string(key)
}

func nodeKey(id uint64) string                   { return keyOf("n", id) }
func entryKey(folder uint64, name []byte) string { return keyOf("e", folder) + string(name) }
func versionKey(id, version uint64) string       { return keyOf("c", id, version) }
func locksKey(id uint64) string                  { return keyOf("l", id) }

func rowOf(key string, value any) *lsm.Row {
	data, _ := codec.Marshal(value) // these types always encode, within the limits on locks
	return &lsm.Row{Key: key, Value: data}
}

func decode(row *lsm.Row, into any) error {
	if err := codec.Unmarshal(row.Value, into); err != nil {
		return schemas.Errorf(schemas.CodeCorrupt, "a row of the drive is damaged: %v", err)
	}
	return nil
}

// tree reads one view of a drive. Its errors are coded, or a [syscall.Errno].
type tree struct {
	*table.View
	ctx context.Context
}

// load leaves into as it is, and returns nil, if there is no such row.
func (t tree) load(key string, into any) (*lsm.Row, error) {
	row, err := t.Get(t.ctx, key)
	if row == nil {
		return nil, err
	}
	return row, decode(row, into)
}

func (t tree) summary() (s summary, err error) {
	_, err = t.load(summaryKey, &s)
	return s, err
}

func (t tree) node(id uint64) (*node, error) {
	n := &node{}
	switch row, err := t.load(nodeKey(id), n); {
	case row != nil || err != nil:
		return n, err
	case id != guestproto.Root:
		return nil, syscall.ESTALE
	}
	// Like /tmp, anyone may write in it. Unlike there, sandboxes need not agree on users.
	at := t.State.CreatedAt.UnixNano()
	return &node{Attr: guestproto.Attr{ID: id, Mode: syscall.S_IFDIR | 0o777, Atime: at, Mtime: at, Ctime: at}}, nil
}

func (t tree) folder(id uint64) (*node, error) {
	switch n, err := t.node(id); {
	case err != nil:
		return nil, err
	case !n.IsDir():
		return nil, syscall.ENOTDIR
	case n.Removed:
		return nil, syscall.ESTALE
	default:
		return n, nil
	}
}

func checkName(name []byte) error {
	switch {
	case len(name) > guestproto.MaxName:
		return syscall.ENAMETOOLONG
	case len(name) == 0, string(name) == ".", string(name) == "..", bytes.ContainsAny(name, "/\x00"):
		return syscall.EINVAL
	}
	return nil
}

// child returns nil if the folder has no such name.
func (t tree) child(folder uint64, name []byte) (*node, error) {
	if err := checkName(name); err != nil {
		return nil, err
	}
	var e entry
	if row, err := t.load(entryKey(folder, name), &e); row == nil || err != nil {
		return nil, err
	}
	return t.node(e.ID)
}

// entries yields a folder's entries after a name, in order.
func (t tree) entries(folder uint64, after []byte) iter.Seq2[guestproto.Entry, error] {
	return func(yield func(guestproto.Entry, error) bool) {
		prefix := entryKey(folder, nil)
		for row, err := range t.Scan(t.ctx, lsm.Range{From: entryKey(folder, after) + "\x00", To: lsm.Prefix(prefix).To}) {
			var e entry
			var name []byte
			if err == nil {
				name, err = []byte(row.Key[len(prefix):]), decode(row, &e)
			}
			if !yield(guestproto.Entry{Name: name, ID: e.ID, Mode: e.Type}, err) {
				return
			}
		}
	}
}

// content gives ESTALE for a version that is gone. An empty one has no row.
func (t tree) content(id, number uint64) (content.Content, error) {
	var v version
	row, err := t.load(versionKey(id, number), &v)
	if row != nil {
		return content.Content{Size: v.Size, Data: v.Data, Layers: row.Objects}, err
	} else if err != nil {
		return content.Content{}, err
	}
	n, err := t.node(id)
	if err == nil && (n.Version != number || n.Size > 0) {
		err = syscall.ESTALE
	}
	return content.Content{}, err
}

// maxShown bounds a path in an event or an error.
const maxShown = 4096

// path returns a node's, for showing. It begins with an ellipsis if it is not whole.
func (t tree) path(n *node) (string, error) {
	var names []string
	for size := 0; n.ID != guestproto.Root; {
		names, size = append(names, string(n.Name)), size+len(n.Name)+1
		above, err := t.node(n.Parent)
		if _, gone := errors.AsType[syscall.Errno](err); gone || size > maxShown {
			return "…" + shown(names), nil
		} else if err != nil {
			return "", err
		}
		n = above
	}
	return shown(names), nil
}

func shown(upwards []string) string {
	slices.Reverse(upwards)
	return printable("/" + strings.Join(upwards, "/"))
}

func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return unicode.ReplacementChar
		}
		return r
	}, text)
}

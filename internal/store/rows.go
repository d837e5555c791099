package store

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"slices"
	"time"

	"github.com/sandstate/sandstate/internal/codec"
	"github.com/sandstate/sandstate/internal/content"
	"github.com/sandstate/sandstate/internal/lsm"
	"github.com/sandstate/sandstate/internal/table"
	"github.com/sandstate/sandstate/schemas"
)

// record is the value of every row, and a permanent format. A key's head has no Data,
// so that listing keys reads no values.
type record struct {
	Type     string `msgpack:"type"`
	Revision uint64 `msgpack:"revision"`
	// Ordinal counts a key's versions from 1.
	Ordinal uint64 `msgpack:"ordinal,omitempty"`
	Size    int64  `msgpack:"size,omitempty"`
	Data    []byte `msgpack:"data,omitempty"`
	// Length and Started are a list's.
	Length  int64  `msgpack:"length,omitempty"`
	Started uint64 `msgpack:"started,omitempty"`
	// The times are in microseconds since 1970.
	Updated    int64  `msgpack:"updated"`
	Expires    int64  `msgpack:"expires,omitempty"`
	Actor      string `msgpack:"actor,omitempty"`
	Sandbox    string `msgpack:"sandbox,omitempty"`
	SandboxUID string `msgpack:"sandbox_uid,omitempty"`
	// SnapshotOf and SnapshotUID name the sandbox whose snapshot the value keeps. Only the
	// version has the [Snapshot] itself, to which the last Kept of its row's objects belong.
	SnapshotOf  string `msgpack:"snapshot_of,omitempty"`
	SnapshotUID string `msgpack:"snapshot_uid,omitempty"`
	Snapshot    []byte `msgpack:"snapshot,omitempty"`
	Kept        int    `msgpack:"kept,omitempty"`

	layers, kept []string
}

// name gives the keys of the rows of one of the store's keys.
type name struct{ head, stem string }

const headPrefix = "k"

func nameOf(key string) name {
	sum := sha256.Sum256([]byte(key))
	return name{headPrefix + key, "v" + string(sum[:16])}
}

// grave stands in for the head of a key that has been deleted.
func (n name) grave() string { return n.stem + "d" }

// version sorts the newest first.
func (n name) version(ordinal uint64) string {
	return string(binary.BigEndian.AppendUint64([]byte(n.stem+"h"), ^ordinal))
}

func (n name) versions() lsm.Range { return lsm.Prefix(n.stem + "h") }

func (n name) item(index int64) string {
	return string(binary.BigEndian.AppendUint64([]byte(n.stem+"l"), uint64(index)))
}

func (n name) items() lsm.Range { return lsm.Prefix(n.stem + "l") }

// all is every row of the key.
func (n name) all() []lsm.Range { return []lsm.Range{lsm.Only(n.head), lsm.Prefix(n.stem)} }

func decode(row *lsm.Row) (*record, error) {
	r := &record{}
	if err := codec.Unmarshal(row.Value, r); err != nil {
		return nil, schemas.Errorf(schemas.CodeCorrupt, "a row of the store is damaged: %v", err)
	}
	own := len(row.Objects) - r.Kept
	if own < 0 || r.Kept < 0 {
		return nil, schemas.Errorf(schemas.CodeCorrupt, "a row of the store lacks objects")
	}
	r.layers, r.kept = row.Objects[:own], row.Objects[own:]
	return r, nil
}

// load returns nil for a row that is absent.
func load(ctx context.Context, v *table.View, key string) (*record, error) {
	row, err := v.Get(ctx, key)
	if row == nil {
		return nil, err
	}
	return decode(row)
}

// last returns a key's head, or else its grave, or nil.
func (n name) last(ctx context.Context, v *table.View) (*record, error) {
	if head, err := load(ctx, v, n.head); head != nil || err != nil {
		return head, err
	}
	return load(ctx, v, n.grave())
}

func (r record) row(key string) *lsm.Row {
	value, _ := codec.Marshal(r) // a record always encodes
	return &lsm.Row{Key: key, Value: value, Objects: slices.Concat(r.layers, r.kept)}
}

func (r record) with(c content.Content) record {
	r.Size, r.Data, r.layers = c.Size, c.Data, c.Layers
	return r
}

func (r *record) content() content.Content {
	return content.Content{Size: r.Size, Data: r.Data, Layers: r.layers}
}

func (r *record) expiry() time.Time {
	if r.Expires == 0 {
		return time.Time{}
	}
	return time.UnixMicro(r.Expires).UTC()
}

func (r *record) expired(now time.Time) bool { return r.Expires != 0 && !now.Before(r.expiry()) }

func (r *record) describe(key string) schemas.StoreEntry {
	e := schemas.StoreEntry{
		Key: key, Type: r.Type, Revision: r.Revision, Size: r.Size, Length: r.Length,
		UpdatedAt: time.UnixMicro(r.Updated).UTC(), ExpiresAt: r.expiry(), Actor: r.Actor,
	}
	if r.Sandbox != "" {
		e.Sandbox = &schemas.Writer{Name: r.Sandbox, UID: r.SandboxUID}
	}
	if r.SnapshotOf != "" {
		e.SnapshotOf = &schemas.Origin{Sandbox: r.SnapshotOf, UID: r.SnapshotUID}
	}
	return e
}

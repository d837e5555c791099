package store

import (
	"context"
	"encoding/json"
	"time"

	"github.com/sandstate/sandstate/internal/table"
	"github.com/sandstate/sandstate/schemas"
)

// Snapshot is a sandbox's state as a value keeps it, for as long as that value is in its
// key's history. Its JSON is a permanent format.
type Snapshot struct {
	Snapshot schemas.Snapshot `json:"snapshot"`
	Spec     schemas.Spec     `json:"spec"`
	Source   schemas.Origin   `json:"source"`
	// Base is above every epoch and process number in its memory.
	Base uint64 `json:"base"`
	// Objects is all that it needs. The row lists them, so collection needs no rule for this.
	Objects []string `json:"-"`
}

// Snapshot returns the one that a key's value keeps.
func (s *Stores) Snapshot(ctx context.Context, address schemas.Address, key string) (Snapshot, error) {
	return table.Read(ctx, s.Tables, address, func(v *table.View) (kept Snapshot, _ error) {
		found, err := (&reader{Stores: s, view: v, now: time.Now()}).version(ctx, &schemas.StoreGetRequest{Key: key})
		switch {
		case err != nil:
			return kept, err
		case found.Snapshot == nil:
			return kept, schemas.Errorf(schemas.CodeConflict, "key %.200q of store %q keeps no snapshot: write it in a batch, with snapshot_of", key, address.Name)
		case json.Unmarshal(found.Snapshot, &kept) != nil:
			return kept, schemas.Errorf(schemas.CodeCorrupt, "the snapshot of key %.200q is damaged", key)
		}
		return kept, nil
	})
}

// keeping adds a snapshot, if there is one, to a version.
func (r record) keeping(s *Snapshot) record {
	if s != nil {
		r.Snapshot, _ = json.Marshal(s) // it always encodes
		r.Kept, r.kept = len(s.Objects), s.Objects
	}
	return r
}

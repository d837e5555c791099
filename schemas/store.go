package schemas

import "time"

// KindStore is the kind of stores, and StoreBucket their KV bucket.
const (
	KindStore   = "store"
	StoreBucket = "sandstate-stores"
)

// The verbs of stores, beside put, get, history and those of every kind.
const (
	VerbAppend = "append"
	VerbRange  = "range"
	VerbKeys   = "keys"
	VerbDelete = "delete"
)

// The types of store events, beside those of [TableEvent].
const (
	EventKeyWritten  = "key_written"
	EventKeyAppended = "key_appended"
	EventKeyDeleted  = "key_deleted"
)

// The values of [StoreEntry.Type].
const (
	EntryValue   = "value"
	EntryList    = "list"
	EntryItem    = "item"
	EntryDeleted = "deleted"
)

// Store is a store's current state, as replies and the KV bucket give it.
type Store struct {
	Namespace string    `json:"namespace"`
	Name      string    `json:"name"`
	UID       string    `json:"uid" jsonschema:"new each time the name is created"`
	State     State     `json:"state" jsonschema:"available or deleted"`
	Detail    string    `json:"detail,omitempty" jsonschema:"what its last repair found and gave up"`
	Sequence  uint64    `json:"sequence" jsonschema:"of the last event applied"`
	CreatedAt time.Time `json:"created_at"`
	UpdatedAt time.Time `json:"updated_at"`
	Damage    string    `json:"damage,omitempty" jsonschema:"set in a list if the log is damaged; the other fields may then be stale"`
}

// StoreList is one page of stores.
type StoreList struct {
	Stores []Store `json:"stores"`
	Next   string  `json:"next,omitempty" jsonschema:"set if more may follow"`
}

// StoreEntry is a key, one of its versions, or an item of its list.
type StoreEntry struct {
	Key        string    `json:"key"`
	Type       string    `json:"type" jsonschema:"value, list, item or deleted"`
	Revision   uint64    `json:"revision" jsonschema:"the sequence of the event that wrote it"`
	Size       int64     `json:"size" jsonschema:"bytes in the value or the item"`
	Length     int64     `json:"length,omitempty" jsonschema:"items in the list"`
	Index      *int64    `json:"index,omitempty" jsonschema:"of an item, from 0"`
	UpdatedAt  time.Time `json:"updated_at"`
	ExpiresAt  time.Time `json:"expires_at,omitzero"`
	Actor      string    `json:"actor,omitempty"`
	Sandbox    *Writer   `json:"sandbox,omitempty" jsonschema:"set if it was written from inside a sandbox"`
	SnapshotOf *Origin   `json:"snapshot_of,omitempty" jsonschema:"set if the value keeps a snapshot, of this sandbox"`

	Value       *string `json:"value,omitempty"`
	ValueBase64 []byte  `json:"value_base64,omitempty" jsonschema:"instead of value, if the bytes are not plain text"`
	More        bool    `json:"more,omitempty" jsonschema:"the value goes on: get the rest with this revision and index, and an offset"`
}

// Bytes returns as much of the value as the entry has.
func (e StoreEntry) Bytes() []byte {
	if e.Value != nil && len(e.ValueBase64) == 0 {
		return []byte(*e.Value)
	}
	return e.ValueBase64
}

// StorePutRequest writes a value, or one piece of it. The value takes effect with
// the last piece.
type StorePutRequest struct {
	Key         string   `json:"key" jsonschema:"any text of up to 4KiB"`
	Value       string   `json:"value,omitempty" jsonschema:"at most 512KiB in one piece"`
	ValueBase64 []byte   `json:"value_base64,omitempty" jsonschema:"instead of value, for any bytes"`
	IfRevision  *uint64  `json:"if_revision,omitempty" jsonschema:"only if the key has this revision; 0 means that it does not exist"`
	TTL         Duration `json:"ttl,omitempty" jsonschema:"the key expires after this long; without it a put ends any expiry, and an append leaves it"`
	Transfer    string   `json:"transfer,omitempty" jsonschema:"a unique name that ties pieces together"`
	Offset      int64    `json:"offset,omitempty" jsonschema:"bytes in the pieces before"`
	More        bool     `json:"more,omitempty" jsonschema:"another piece follows"`
}

// StoreAppendRequest adds an item to a list, or one piece of an item, or several items.
type StoreAppendRequest struct {
	StorePutRequest
	Values []string `json:"values,omitempty" jsonschema:"instead of value: up to 64 items, all or none of which are added"`
}

// StoreGetRequest reads a key, a version or an item.
type StoreGetRequest struct {
	Key      string `json:"key"`
	Revision uint64 `json:"revision,omitempty" jsonschema:"a version from its history, or what the item must have; default the newest"`
	Index    *int64 `json:"index,omitempty" jsonschema:"an item of its list; -1 is the last"`
	Offset   int64  `json:"offset,omitempty" jsonschema:"bytes of the value to pass over"`
}

// StoreRangeRequest reads one page of a list.
type StoreRangeRequest struct {
	Key   string `json:"key"`
	From  int64  `json:"from,omitempty" jsonschema:"the first index; below 0 it counts from the end"`
	To    *int64 `json:"to,omitempty" jsonschema:"the index to stop before, likewise; default the end"`
	Limit int    `json:"limit,omitempty" jsonschema:"default and at most 500"`
}

// StoreRange is one page of a list.
type StoreRange struct {
	Items    []StoreEntry `json:"items"`
	Length   int64        `json:"length" jsonschema:"of the whole list"`
	Revision uint64       `json:"revision" jsonschema:"of the whole list"`
	Started  uint64       `json:"started" jsonschema:"the revision of its first item, which tells it from another list of that key"`
	Next     int64        `json:"next,omitempty" jsonschema:"the from of the next page, if there is one"`
	To       int64        `json:"to" jsonschema:"the to of the next page"`
}

// StoreKeysRequest asks for one page of keys, in the order of their bytes.
type StoreKeysRequest struct {
	Prefix string `json:"prefix,omitempty"`
	After  string `json:"after,omitempty" jsonschema:"the next of the page before"`
	Limit  int    `json:"limit,omitempty" jsonschema:"default and at most 500"`
	Values bool   `json:"values,omitempty" jsonschema:"give the values too"`
}

// StoreHistoryRequest asks for one page of a key's versions, newest first.
type StoreHistoryRequest struct {
	Key   string `json:"key"`
	After string `json:"after,omitempty" jsonschema:"the next of the page before"`
	Limit int    `json:"limit,omitempty" jsonschema:"default and at most 500"`
}

// StoreEntries is one page of keys or versions.
type StoreEntries struct {
	Entries []StoreEntry `json:"entries"`
	Next    string       `json:"next,omitempty" jsonschema:"set if more may follow"`
}

// StoreDeleteRequest deletes a key.
type StoreDeleteRequest struct {
	Key        string  `json:"key"`
	IfRevision *uint64 `json:"if_revision,omitempty" jsonschema:"only if the key has this revision"`
	Purge      bool    `json:"purge,omitempty" jsonschema:"drop its history too, even if it was deleted before"`
}

// StoreEvent is the data of every store event.
type StoreEvent struct {
	Key       string    `json:"key,omitempty"`
	Keys      []string  `json:"keys,omitempty" jsonschema:"those that a batch has written or deleted"`
	Size      int64     `json:"size,omitempty" jsonschema:"bytes written"`
	Length    int64     `json:"length,omitempty" jsonschema:"items in the list, after the event"`
	ExpiresAt time.Time `json:"expires_at,omitzero"`
	Purged    bool      `json:"purged,omitempty"`
	TableEvent
}

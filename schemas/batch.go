package schemas

// VerbBatch changes several keys of a store at once, and EventKeysChanged is its event.
const (
	VerbBatch        = "batch"
	EventKeysChanged = "keys_changed"
)

// The values of [StoreWrite.Op].
const (
	OpPut    = "put"
	OpAppend = "append"
	OpDelete = "delete"
	OpPurge  = "purge"
)

// StoreBatchRequest makes all of its writes, in one event, or none.
type StoreBatchRequest struct {
	Writes  []StoreWrite    `json:"writes" jsonschema:"at most 128, with 256KiB of values together; only appends may share a key"`
	Require []StoreRevision `json:"require,omitempty" jsonschema:"only if each of these keys has its revision; at most 128"`
}

// StoreWrite is one change in a batch.
type StoreWrite struct {
	Op          string   `json:"op,omitempty" jsonschema:"put (default), append, delete, or purge, which drops the history too; a key that is gone already is passed over"`
	Key         string   `json:"key"`
	Value       string   `json:"value,omitempty"`
	ValueBase64 []byte   `json:"value_base64,omitempty" jsonschema:"instead of value, for any bytes"`
	TTL         Duration `json:"ttl,omitempty" jsonschema:"as in put and append"`
	SnapshotOf  string   `json:"snapshot_of,omitempty" jsonschema:"of one put in the batch: a sandbox, whose present state the value keeps for recall"`
}

// StoreRevision is what a batch requires of a key.
type StoreRevision struct {
	Key      string `json:"key"`
	Revision uint64 `json:"revision" jsonschema:"0 means that the key does not exist"`
}

// StoreBatch is the reply to a batch.
type StoreBatch struct {
	Revision uint64 `json:"revision" jsonschema:"of every key that it wrote; 0 if it had nothing to change"`
}

// VerbRecall takes a sandbox to a snapshot that a store keeps. EventCheckpointRecalled
// makes that one of its checkpoints first.
const (
	VerbRecall              = "recall"
	EventCheckpointRecalled = "checkpoint_recalled"
)

// RecallRequest names a value that was written with snapshot_of. A sandbox that exists is
// rolled back to its snapshot, and one that does not is made from that.
type RecallRequest struct {
	Store   string `json:"store"`
	Key     string `json:"key"`
	Volumes string `json:"volumes,omitempty" jsonschema:"as in a rollback"`
}

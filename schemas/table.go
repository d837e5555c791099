package schemas

// The types of the events that stores and drives have in common, beside created,
// deleted and reset. They are housekeeping.
const (
	EventIndexed = "indexed"
	EventSwept   = "swept"
)

// VerbInfo reads the state of a store or a drive.
const VerbInfo = "info"

// Writer is the sandbox from inside which a change came. Unlike an actor, it is the
// host's word and not the caller's.
type Writer struct {
	Name string `json:"name"`
	UID  string `json:"uid"`
}

// TableEvent is what the events of stores and drives have in common. Both are a
// sorted table of rows.
type TableEvent struct {
	UID     string  `json:"uid"`
	Sandbox *Writer `json:"sandbox,omitempty" jsonschema:"set if the change came from inside a sandbox"`
	Detail  string  `json:"detail,omitempty" jsonschema:"what went wrong, in a sentence"`
	Totals  *Totals `json:"totals,omitempty" jsonschema:"of a drive, after the event"`

	Secret      string `json:"secret,omitempty" jsonschema:"the object with the key that seals the rows"`
	Rows        []byte `json:"rows,omitempty" jsonschema:"the rows that change, encrypted; not for subscribers"`
	Index       *Index `json:"index,omitempty"`
	Settled     uint64 `json:"settled,omitempty" jsonschema:"no later event names an upload that began before this sequence"`
	Lost        *Gap   `json:"lost,omitempty" jsonschema:"the events that a reset gives up"`
	Idempotency *Key   `json:"idempotency,omitempty"`
}

// Totals sums up a drive.
type Totals struct {
	Files int64 `json:"files" jsonschema:"folders and links too"`
	Size  Size  `json:"size" jsonschema:"the sum of the files' sizes"`
}

// Index holds a table's rows as of one event, so that only later ones are replayed.
type Index struct {
	Through  uint64    `json:"through"`
	Segments []Segment `json:"segments,omitempty" jsonschema:"newest first"`
}

// Segment is a layer of sorted rows.
type Segment struct {
	Layer  string `json:"layer"`
	Size   int64  `json:"size"`
	Footer int64  `json:"footer" jsonschema:"the offset at which the rows end"`
}

// Gap is consecutive events, both ends included.
type Gap struct {
	From uint64 `json:"from"`
	To   uint64 `json:"to"`
}

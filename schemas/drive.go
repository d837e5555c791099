package schemas

import "time"

// KindDrive is the kind of drives, and DriveBucket their KV bucket.
const (
	KindDrive   = "drive"
	DriveBucket = "sandstate-drives"
)

// The types of drive events, beside file_written, file_changed and those of [TableEvent].
const (
	EventFileCreated    = "file_created"
	EventFileConflicted = "file_conflicted"
	EventFileMoved      = "file_moved"
	EventFileRemoved    = "file_removed"
	EventLocksChanged   = "locks_changed"
)

// Drive is a drive's current state, as replies and the KV bucket give it.
type Drive struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	UID       string `json:"uid" jsonschema:"new each time the name is created"`
	State     State  `json:"state" jsonschema:"available or deleted"`
	Detail    string `json:"detail,omitempty" jsonschema:"what its last repair found and gave up"`
	Totals
	Sequence  uint64    `json:"sequence" jsonschema:"of the last event applied"`
	CreatedAt time.Time `json:"created_at"`
	UpdatedAt time.Time `json:"updated_at"`
	Damage    string    `json:"damage,omitempty" jsonschema:"set in a list if the log is damaged; the other fields may then be stale"`
}

// DriveList is one page of drives.
type DriveList struct {
	Drives []Drive `json:"drives"`
	Next   string  `json:"next,omitempty" jsonschema:"set if more may follow"`
}

// DriveMount puts a drive in a sandbox.
type DriveMount struct {
	Drive string `json:"drive"`
	Path  string `json:"path" jsonschema:"an absolute path in the guest"`
}

// DriveWriteRequest sends a file to a drive, or one piece of it. The file appears,
// and any missing folder above it, with the last piece.
type DriveWriteRequest struct {
	Path       string    `json:"path,omitempty"`
	PathBase64 []byte    `json:"path_base64,omitempty" jsonschema:"instead of path, for any bytes"`
	Data       string    `json:"data,omitempty" jsonschema:"at most 512KiB"`
	DataBase64 []byte    `json:"data_base64,omitempty" jsonschema:"instead of data, for any bytes"`
	Mode       uint32    `json:"mode,omitempty" jsonschema:"permission bits; default the old file's, or 420 (0644)"`
	ModifiedAt time.Time `json:"modified_at,omitzero" jsonschema:"default now"`
	Transfer   string    `json:"transfer,omitempty" jsonschema:"a unique name that ties pieces together"`
	Offset     int64     `json:"offset,omitempty" jsonschema:"bytes in the pieces before"`
	More       bool      `json:"more,omitempty" jsonschema:"another piece follows"`
}

// DriveReadRequest reads one piece of a file on a drive.
type DriveReadRequest struct {
	Path       string `json:"path,omitempty"`
	PathBase64 []byte `json:"path_base64,omitempty" jsonschema:"instead of path, for any bytes"`
	Offset     int64  `json:"offset,omitempty" jsonschema:"the next of the piece before"`
	Limit      int    `json:"limit,omitempty" jsonschema:"default and at most 512KiB"`
}

// DriveEvent is the data of every drive event. Its paths are for showing: control
// characters and bytes that are not UTF-8 are replaced.
type DriveEvent struct {
	Path string `json:"path,omitempty" jsonschema:"from the drive's root"`
	To   string `json:"to,omitempty" jsonschema:"where it was moved, or where the loser of a race was kept"`
	Size int64  `json:"size,omitempty" jsonschema:"of the file, after the event"`
	TableEvent
}

package schemas

import "time"

// WriteRequest sends a file, or one piece of it. The file appears, and the
// step is acknowledged, with the last piece.
type WriteRequest struct {
	Path       string `json:"path"`
	Data       string `json:"data,omitempty" jsonschema:"at most 512KiB"`
	DataBase64 []byte `json:"data_base64,omitempty" jsonschema:"instead of data, for any bytes"`
	Mode       uint32 `json:"mode,omitempty" jsonschema:"permission bits; default the old file's, or 420 (0644)"`
	Tar        bool   `json:"tar,omitempty" jsonschema:"the data is a tar, to unpack into the folder at path"`
	Transfer   string `json:"transfer,omitempty" jsonschema:"a unique name that ties pieces together"`
	Offset     int64  `json:"offset,omitempty" jsonschema:"bytes in the pieces before"`
	More       bool   `json:"more,omitempty" jsonschema:"another piece follows"`
}

// WriteReply confirms a piece.
type WriteReply struct {
	Path string `json:"path"`
	Size int64  `json:"size" jsonschema:"bytes received so far"`
	// Conflict is only ever set by a drive.
	Conflict bool `json:"conflict,omitempty" jsonschema:"another writer changed the drive's file meanwhile, so path is a new file beside it"`
}

// ReadRequest reads one piece of a file, or of a folder as a tar.
type ReadRequest struct {
	Path     string `json:"path"`
	Offset   int64  `json:"offset,omitempty" jsonschema:"the next of the piece before"`
	Limit    int    `json:"limit,omitempty" jsonschema:"default and at most 512KiB"`
	Tar      bool   `json:"tar,omitempty" jsonschema:"read a folder's contents as a tar, in order"`
	Transfer string `json:"transfer,omitempty" jsonschema:"a unique name that ties a tar's pieces together"`
}

// ReadReply is one piece. Its bytes are in Data or, if they are not plain
// UTF-8, in DataBase64.
type ReadReply struct {
	Data       string    `json:"data"`
	DataBase64 []byte    `json:"data_base64,omitempty" jsonschema:"instead of data, if the bytes are not plain text"`
	Next       int64     `json:"next" jsonschema:"the offset of the next piece"`
	More       bool      `json:"more,omitempty" jsonschema:"another piece follows"`
	Size       int64     `json:"size" jsonschema:"of the whole file"`
	Mode       uint32    `json:"mode"`
	ModifiedAt time.Time `json:"modified_at"`
	Version    uint64    `json:"version,omitempty" jsonschema:"of a drive's file: it changes whenever the contents do"`
	Dir        bool      `json:"dir,omitempty" jsonschema:"the path is a folder; without tar there is no data"`
}

// FileOperation is what a reply and an event say of a change to a path. Its paths
// are for showing: control characters and bytes that are not UTF-8 are replaced.
type FileOperation struct {
	Verb string  `json:"verb"`
	Path string  `json:"path" jsonschema:"absolute"`
	To   string  `json:"to,omitempty" jsonschema:"where it was moved, or the link's target"`
	Mode *uint32 `json:"mode,omitempty" jsonschema:"the permission bits that chmod set"`
}

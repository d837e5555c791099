package guestproto

// WriteRequest is one piece of an upload. The first piece's Path, Tar and Mode
// hold for the whole transfer.
type WriteRequest struct {
	// Transfer names the upload. One of a single piece may leave it empty, and
	// is then written again if it is repeated.
	Transfer string `msgpack:"transfer,omitempty"`
	// Path is absolute, or relative to where commands start.
	Path string `msgpack:"path"`
	// Tar says that the pieces are a tar, to unpack into the folder Path.
	Tar bool `msgpack:"tar,omitempty"`
	// Mode holds Unix permission bits. Zero keeps those of the file that is
	// replaced, and gives a new one 0644.
	Mode   uint32 `msgpack:"mode,omitempty"`
	Offset int64  `msgpack:"offset,omitempty"`
	Data   []byte `msgpack:"data,omitempty"`
	// More is set on every piece but the last.
	More bool `msgpack:"more,omitempty"`
}

// WriteResult gives an upload's absolute path and the bytes received so far.
type WriteResult struct {
	Path string `msgpack:"path"`
	Size int64  `msgpack:"size"`
}

// ReadRequest asks for one piece of a file, or of a tar.
type ReadRequest struct {
	// Transfer names a tar stream. A plain read needs none.
	Transfer string `msgpack:"transfer,omitempty"`
	Path     string `msgpack:"path"`
	Tar      bool   `msgpack:"tar,omitempty"`
	Offset   int64  `msgpack:"offset,omitempty"`
	// Limit is the most bytes to return; see [PieceLimit].
	Limit int `msgpack:"limit,omitempty"`
}

// ReadResult is one piece, and describes the path that it came from.
type ReadResult struct {
	Data []byte `msgpack:"data,omitempty"`
	More bool   `msgpack:"more,omitempty"`
	// Size is the file's size by stat, which is zero for most files of /proc,
	// and zero for a folder. Only More tells where the data ends.
	Size int64 `msgpack:"size,omitempty"`
	// Mode holds Unix permission bits.
	Mode uint32 `msgpack:"mode,omitempty"`
	// ModTime is in nanoseconds since 1970.
	ModTime int64 `msgpack:"mod_time,omitempty"`
	Dir     bool  `msgpack:"dir,omitempty"`
}

// PieceLimit returns the limit in force when a request asks for n: MaxPiece,
// unless n is positive and smaller.
func PieceLimit(n int) int {
	if n <= 0 || n > MaxPiece {
		return MaxPiece
	}
	return n
}

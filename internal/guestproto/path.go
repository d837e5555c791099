package guestproto

// Limits on a listing. Names and paths here may hold any bytes but NUL.
const (
	// MaxListed is the most entries in one page.
	MaxListed = 1000
	// MaxListedText bounds the sum of [FileInfo.Text] over one page.
	MaxListedText = 64 << 10
)

// The codes that only a change to a path gives.
const (
	CodeAlreadyExists Code = "already_exists"
	CodeConflict      Code = "conflict"
)

// StatRequest asks about one path.
type StatRequest struct {
	Path string `msgpack:"path"`
	// Follow describes what a symbolic link leads to, and not the link.
	Follow bool `msgpack:"follow,omitempty"`
}

// FileInfo describes a file of any type.
type FileInfo struct {
	// Name is the absolute path, except in a listing.
	Name string `msgpack:"name"`
	// Mode is stat(2)'s: the type and the permission bits.
	Mode int64 `msgpack:"mode"`
	Size int64 `msgpack:"size,omitempty"`
	// ModSeconds since 1970 and ModNanos add up to the time of the last change.
	ModSeconds int64 `msgpack:"mod_seconds,omitempty"`
	ModNanos   int64 `msgpack:"mod_nanos,omitempty"`
	UID        int64 `msgpack:"uid,omitempty"`
	GID        int64 `msgpack:"gid,omitempty"`
	// User and Group are empty for an id that has no name.
	User   string `msgpack:"user,omitempty"`
	Group  string `msgpack:"group,omitempty"`
	Target string `msgpack:"target,omitempty"`
}

// Text is the number of bytes in the entry's strings.
func (f FileInfo) Text() int { return len(f.Name) + len(f.User) + len(f.Group) + len(f.Target) }

// ListRequest asks for the entries of a folder whose names come after After, in
// the order of their bytes.
type ListRequest struct {
	Path  string `msgpack:"path"`
	After string `msgpack:"after,omitempty"`
	// Limit is 1 to MaxListed.
	Limit int `msgpack:"limit"`
}

// Listing is one page of a folder.
type Listing struct {
	Entries []FileInfo `msgpack:"entries,omitempty"`
	// More says that a page may follow the last entry.
	More bool `msgpack:"more,omitempty"`
}

// Action is a kind of change to a path.
type Action string

// The actions.
const (
	ActionMkdir   Action = "mkdir"
	ActionMove    Action = "move"
	ActionRemove  Action = "remove"
	ActionChmod   Action = "chmod"
	ActionSymlink Action = "symlink"
)

// ChangeRequest changes a path.
type ChangeRequest struct {
	// Operation names the change. A repeat of one that succeeded gets its result
	// and does nothing.
	Operation string `msgpack:"operation"`
	Action    Action `msgpack:"action"`
	Path      string `msgpack:"path"`
	// To is a move's destination, or a link's target.
	To   string `msgpack:"to,omitempty"`
	Mode uint32 `msgpack:"mode,omitempty"`
	// Recursive has mkdir make the parents too, and remove take a folder's contents.
	Recursive bool `msgpack:"recursive,omitempty"`
	// Replace lets a move or a link take the place of what is there.
	Replace bool `msgpack:"replace,omitempty"`
	// Into has a move to a folder put the path inside it.
	Into bool `msgpack:"into,omitempty"`
}

// ChangeResult gives a change's paths, made absolute except for a link's target.
type ChangeResult struct {
	Path string `msgpack:"path"`
	To   string `msgpack:"to,omitempty"`
}

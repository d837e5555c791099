package schemas

import "time"

// The verbs of a sandbox that look at paths and change them.
const (
	VerbStat       = "stat"
	VerbReadDir    = "readdir"
	VerbMkdir      = "mkdir"
	VerbMovePath   = "mv_path"
	VerbRemovePath = "rm_path"
	VerbChmod      = "chmod"
	VerbSymlink    = "symlink"
)

// The values of [FileEntry.Type].
const (
	FileRegular     = "file"
	FileDir         = "dir"
	FileSymlink     = "symlink"
	FileFIFO        = "fifo"
	FileSocket      = "socket"
	FileCharDevice  = "char_device"
	FileBlockDevice = "block_device"
)

// FileEntry describes a file of any type.
type FileEntry struct {
	Name         string    `json:"name" jsonschema:"the absolute path from stat, the last part from readdir; bytes that are not UTF-8 are replaced"`
	NameBase64   []byte    `json:"name_base64,omitempty" jsonschema:"the exact bytes, if any were replaced"`
	Type         string    `json:"type" jsonschema:"file, dir, symlink, fifo, socket, char_device or block_device"`
	Size         int64     `json:"size" jsonschema:"zero unless it is a regular file"`
	Mode         uint32    `json:"mode" jsonschema:"permission bits; 420 is 0644"`
	UID          uint32    `json:"uid"`
	GID          uint32    `json:"gid"`
	User         string    `json:"user,omitempty" jsonschema:"the uid's name, if it has one"`
	Group        string    `json:"group,omitempty"`
	ModifiedAt   time.Time `json:"modified_at"`
	Target       string    `json:"target,omitempty" jsonschema:"what a symbolic link holds"`
	TargetBase64 []byte    `json:"target_base64,omitempty" jsonschema:"the exact bytes, if any were replaced"`
}

// StatRequest describes one path.
type StatRequest struct {
	Path       string `json:"path,omitempty"`
	PathBase64 []byte `json:"path_base64,omitempty" jsonschema:"instead of path, for any bytes"`
	Follow     bool   `json:"follow,omitempty" jsonschema:"describe what a symbolic link leads to, and not the link"`
}

// ReadDirRequest lists one page of a folder.
type ReadDirRequest struct {
	Path       string `json:"path,omitempty"`
	PathBase64 []byte `json:"path_base64,omitempty" jsonschema:"instead of path, for any bytes"`
	After      string `json:"after,omitempty" jsonschema:"the next of the page before"`
	Limit      int    `json:"limit,omitempty" jsonschema:"default and at most 1000"`
}

// FileList is one page of a folder, in the order of the names' bytes.
type FileList struct {
	Entries []FileEntry `json:"entries"`
	Next    string      `json:"next,omitempty" jsonschema:"set if another page may follow"`
}

// MkdirRequest makes a folder.
type MkdirRequest struct {
	Path       string `json:"path,omitempty"`
	PathBase64 []byte `json:"path_base64,omitempty" jsonschema:"instead of path, for any bytes"`
	Mode       uint32 `json:"mode,omitempty" jsonschema:"permission bits; default 493 (0755)"`
	Parents    bool   `json:"parents,omitempty" jsonschema:"make missing parents, and accept a folder that exists"`
}

// MovePathRequest moves a file or folder.
type MovePathRequest struct {
	Path       string `json:"path,omitempty"`
	PathBase64 []byte `json:"path_base64,omitempty" jsonschema:"instead of path, for any bytes"`
	To         string `json:"to,omitempty" jsonschema:"the new path"`
	ToBase64   []byte `json:"to_base64,omitempty" jsonschema:"instead of to, for any bytes"`
	Into       bool   `json:"into,omitempty" jsonschema:"if to is a folder, move it in there; a slash at the end of to means the same"`
	Replace    bool   `json:"replace,omitempty" jsonschema:"take the place of a file or an empty folder"`
}

// RemovePathRequest removes a file, a link or a folder.
type RemovePathRequest struct {
	Path       string `json:"path,omitempty"`
	PathBase64 []byte `json:"path_base64,omitempty" jsonschema:"instead of path, for any bytes"`
	Recursive  bool   `json:"recursive,omitempty" jsonschema:"remove a folder with all that it holds"`
}

// ChmodRequest sets the permission bits of a path, or of what it links to.
type ChmodRequest struct {
	Path       string  `json:"path,omitempty"`
	PathBase64 []byte  `json:"path_base64,omitempty" jsonschema:"instead of path, for any bytes"`
	Mode       *uint32 `json:"mode" jsonschema:"permission bits; 420 is 0644 and 493 is 0755"`
}

// SymlinkRequest makes a symbolic link.
type SymlinkRequest struct {
	Path         string `json:"path,omitempty" jsonschema:"the link"`
	PathBase64   []byte `json:"path_base64,omitempty" jsonschema:"instead of path, for any bytes"`
	Target       string `json:"target,omitempty" jsonschema:"what it holds; this need not exist"`
	TargetBase64 []byte `json:"target_base64,omitempty" jsonschema:"instead of target, for any bytes"`
	Replace      bool   `json:"replace,omitempty" jsonschema:"take the place of a file or a link, in one step"`
}

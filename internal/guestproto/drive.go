package guestproto

import "syscall"

// The limits on drives.
const (
	MaxDrives = 16
	MaxFile   = 64 << 30
	MaxName   = 255
	MaxTarget = 4095
	// MaxLocks is how many locks one file may have.
	MaxLocks = 1024
	// MaxWrites is how many one piece may have. Each can cost the host a page.
	MaxWrites = 1024
)

// Root is the ID of a drive's top folder.
const Root = 1

// Drive is one to mount.
type Drive struct {
	Name string `msgpack:"name"`
	Path string `msgpack:"path"`
}

// Attr describes a file, a folder or a link on a drive. Drives store it too.
type Attr struct {
	// ID is the sequence of the event that made it, so none is ever used again.
	ID uint64 `msgpack:"id"`
	// Version is the sequence of the event that last changed a file's contents.
	Version uint64 `msgpack:"version,omitempty"`
	Size    int64  `msgpack:"size,omitempty"`
	// Mode has the type and the permissions, as in stat(2).
	Mode uint32 `msgpack:"mode"`
	UID  uint32 `msgpack:"uid,omitempty"`
	GID  uint32 `msgpack:"gid,omitempty"`
	// The times are in nanoseconds since 1970.
	Atime  int64  `msgpack:"atime,omitempty"`
	Mtime  int64  `msgpack:"mtime,omitempty"`
	Ctime  int64  `msgpack:"ctime,omitempty"`
	Target []byte `msgpack:"target,omitempty"`
}

// IsDir reports whether a is a folder's.
func (a Attr) IsDir() bool { return a.Mode&syscall.S_IFMT == syscall.S_IFDIR }

// IsFile reports whether a is a regular file's.
func (a Attr) IsFile() bool { return a.Mode&syscall.S_IFMT == syscall.S_IFREG }

// IsLink reports whether a is a symbolic link's.
func (a Attr) IsLink() bool { return a.Mode&syscall.S_IFMT == syscall.S_IFLNK }

// The operations on a drive, each with the fields of [DriveCall] that it takes.
const (
	OpStat   = "stat"   // ID
	OpLookup = "lookup" // ID and Name
	OpList   = "list"   // ID, and the Name to follow
	OpRead   = "read"   // ID, Version, Offset, Length, and perhaps Slot
	OpTest   = "test"   // ID, and the one of Locks to find an obstacle to
	OpUsage  = "usage"

	OpMake   = "make"   // ID, Name, Attr
	OpSet    = "set"    // ID, and the fields of Attr that Set picks
	OpRemove = "remove" // ID, Name, Folder
	OpRename = "rename" // ID, Name, To, ToName, Exclusive
	OpWrite  = "write"  // ID, Version, Keep, the piece, and in the last Attr, Exclusive and Aside
	OpLock   = "lock"   // ID, and all the Locks that the sandbox is to have on it
)

// The bits of DriveCall.Set.
const (
	SetMode = 1 << iota
	SetUID
	SetGID
	SetAtime
	SetMtime
)

// Take sets the fields that some of those bits pick.
func (a *Attr) Take(from Attr, which uint32) {
	if which&SetMode != 0 {
		a.Mode = a.Mode&syscall.S_IFMT | from.Mode&0o7777
	}
	if which&SetUID != 0 {
		a.UID = from.UID
	}
	if which&SetGID != 0 {
		a.GID = from.GID
	}
	if which&SetAtime != 0 {
		a.Atime = from.Atime
	}
	if which&SetMtime != 0 {
		a.Mtime = from.Mtime
	}
}

// DriveCall is one operation on a drive.
type DriveCall struct {
	Drive string `msgpack:"drive"`
	Op    string `msgpack:"op"`
	// Key is the same in all the copies of one change.
	Key string `msgpack:"key,omitempty"`

	// ID is the folder's if there is a Name.
	ID     uint64 `msgpack:"id,omitempty"`
	Name   []byte `msgpack:"name,omitempty"`
	To     uint64 `msgpack:"to,omitempty"`
	ToName []byte `msgpack:"to_name,omitempty"`
	Folder bool   `msgpack:"folder,omitempty"`
	// Exclusive refuses a name that is taken. In a write it refuses, with EAGAIN, a
	// file that has another version. Otherwise that write goes to a file beside it,
	// as one with Aside always does.
	Exclusive bool   `msgpack:"exclusive,omitempty"`
	Aside     bool   `msgpack:"aside,omitempty"`
	Attr      *Attr  `msgpack:"attr,omitempty"`
	Set       uint32 `msgpack:"set,omitempty"`
	Locks     []Lock `msgpack:"locks,omitempty"`

	Version uint64 `msgpack:"version,omitempty"`
	Offset  int64  `msgpack:"offset,omitempty"`
	Length  int64  `msgpack:"length,omitempty"`
	Slot    *Slot  `msgpack:"slot,omitempty"`

	// A write makes new contents of the first Keep bytes of a version, and Writes.
	// Those rise through the pieces of a Transfer, which count from 0.
	Keep     int64   `msgpack:"keep,omitempty"`
	Writes   []Write `msgpack:"writes,omitempty"`
	Transfer string  `msgpack:"transfer,omitempty"`
	Piece    int64   `msgpack:"piece,omitempty"`
	More     bool    `msgpack:"more,omitempty"`
}

// Write is bytes at an offset.
type Write struct {
	Offset int64  `msgpack:"offset"`
	Data   []byte `msgpack:"data"`
}

// DriveReply answers a [DriveCall].
type DriveReply struct {
	// Errno is Linux's. After EINTR a write begins again, and ESTALE means that a
	// file, a folder or a version is gone.
	Errno uint32 `msgpack:"errno,omitempty"`
	// Sequence is that of the drive's log, which orders replies.
	Sequence uint64 `msgpack:"sequence,omitempty"`
	// Moves changes whenever a folder is moved or removed.
	Moves uint64 `msgpack:"moves,omitempty"`
	// Attr is of what the call found, made or changed, and Folder of the one that it named.
	Attr   *Attr `msgpack:"attr,omitempty"`
	Folder *Attr `msgpack:"folder,omitempty"`
	// Removed is the ID of what has lost its name.
	Removed uint64 `msgpack:"removed,omitempty"`
	// Partial says that a write's version was gone, so that its file has only Writes.
	Partial bool `msgpack:"partial,omitempty"`

	Data    []byte  `msgpack:"data,omitempty"`
	Entries []Entry `msgpack:"entries,omitempty"`
	More    bool    `msgpack:"more,omitempty"`
	// Parent is the ID of the folder above one that is listed.
	Parent uint64 `msgpack:"parent,omitempty"`
	// Obstacle is another sandbox's lock.
	Obstacle *Lock `msgpack:"obstacle,omitempty"`
	Files    int64 `msgpack:"files,omitempty"`
	Bytes    int64 `msgpack:"bytes,omitempty"`
}

// Err returns the Errno as an error, or nil.
func (r DriveReply) Err() error {
	if r.Errno == 0 {
		return nil
	}
	return syscall.Errno(r.Errno)
}

// Entry is a name in a folder. Its Mode has only the type.
type Entry struct {
	Name []byte `msgpack:"name"`
	ID   uint64 `msgpack:"id"`
	Mode uint32 `msgpack:"mode"`
}

// Lock is an advisory lock on the bytes from Start to End, both included. Those of
// flock(2) and fcntl(2) do not see each other. Drives store it too.
type Lock struct {
	Start uint64 `msgpack:"start,omitempty"`
	End   uint64 `msgpack:"end"`
	Write bool   `msgpack:"write,omitempty"`
	Flock bool   `msgpack:"flock,omitempty"`
}

// Overlaps reports whether two locks are of one kind and share a byte.
func (l Lock) Overlaps(other Lock) bool {
	return l.Flock == other.Flock && l.Start <= other.End && other.Start <= l.End
}

// Excludes reports whether two owners cannot have these locks at once.
func (l Lock) Excludes(other Lock) bool { return l.Overlaps(other) && (l.Write || other.Write) }

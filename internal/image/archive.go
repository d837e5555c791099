package image

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"hash"
	"io"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/sandstate/sandstate/internal/rootfs"
	"github.com/sandstate/sandstate/schemas"
)

const (
	maxArchives = 16
	// archiveLife is how long an archive waits for its next piece. It outlasts a
	// client's patience with an outage.
	archiveLife = 2 * time.Minute
)

// Inbox holds the root archives that one host is being sent, in files that have
// no name. Its zero value is empty.
type Inbox struct {
	mu       sync.Mutex
	archives map[archiveKey]*Archive
	// life is archiveLife, unless a test has set it.
	life time.Duration
}

// archiveKey has the address, so that no namespace can come by another's archive.
type archiveKey struct {
	address schemas.Address
	sha256  string
}

// Archive is one that has come in part or in whole.
type Archive struct {
	inbox *Inbox
	key   archiveKey
	size  int64
	file  *os.File
	// The inbox's lock guards these.
	users  int
	expiry *time.Timer

	mu       sync.Mutex
	received int64
	digest   hash.Hash
}

// Claim returns the archive that req describes if all of it has come, for the
// caller to release. Otherwise it makes ready for the rest in the folder dir, and
// returns CodeInterrupted with the offset to go on from.
func (in *Inbox) Claim(dir string, address schemas.Address, req *schemas.ImportRequest) (*Archive, error) {
	a, err := in.open(dir, archiveKey{address, req.SHA256}, req.Size)
	if err != nil {
		return nil, err
	}
	a.mu.Lock()
	received, digest := a.received, hex.EncodeToString(a.digest.Sum(nil))
	a.mu.Unlock()
	switch {
	case req.Size != a.size:
		a.Release(true)
		return nil, schemas.Errorf(schemas.CodeInvalid, "this sha256 was given for an archive of %d bytes, and now of %d: start again", a.size, req.Size)
	case received < a.size:
		a.Release(false)
		return nil, lacking(received)
	case digest != req.SHA256:
		a.Release(true)
		return nil, schemas.Errorf(schemas.CodeInvalid, "the archive that came does not match its sha256: it may have changed while it was being sent")
	}
	return a, nil
}

func lacking(offset int64) error {
	return &schemas.Error{
		Code: schemas.CodeInterrupted, Offset: &offset,
		Message: "the host does not have the whole archive: `import` says from which offset to `upload` it, and is then sent again",
	}
}

// open makes an archive that is not there only if it is given a size.
func (in *Inbox) open(dir string, key archiveKey, size int64) (*Archive, error) {
	in.mu.Lock()
	defer in.mu.Unlock()
	a := in.archives[key]
	switch {
	case a != nil:
	case size == 0:
		return nil, lacking(0)
	case len(in.archives) >= maxArchives:
		return nil, schemas.Errorf(schemas.CodeNoCapacity, "the host has %d imports under way already: try again later", maxArchives)
	default:
		file, err := rootfs.TempFile(dir)
		if err != nil {
			return nil, onHost(err)
		}
		if in.archives == nil {
			in.archives = map[archiveKey]*Archive{}
		}
		a = &Archive{inbox: in, key: key, size: size, file: file, digest: sha256.New()}
		in.archives[key] = a
	}
	a.users++
	return a, nil
}

// Receive takes a piece, which may have come before, and returns how many bytes have.
func (in *Inbox) Receive(address schemas.Address, piece *schemas.UploadRequest) (received int64, err error) {
	a, err := in.open("", archiveKey{address, piece.SHA256}, 0)
	if err != nil {
		return 0, err
	}
	defer func() { a.Release(err != nil && schemas.CodeOf(err) != schemas.CodeInterrupted) }()
	a.mu.Lock()
	defer a.mu.Unlock()
	switch {
	case piece.Offset > a.received:
		return 0, lacking(a.received)
	case piece.Offset+int64(len(piece.DataBase64)) > a.size:
		return 0, schemas.Errorf(schemas.CodeInvalid, "the piece ends beyond the archive's size of %d bytes", a.size)
	}
	fresh := piece.DataBase64[min(a.received-piece.Offset, int64(len(piece.DataBase64))):]
	if _, err := a.file.WriteAt(fresh, a.received); err != nil {
		return 0, onHost(err)
	}
	a.digest.Write(fresh)
	a.received += int64(len(fresh))
	return a.received, nil
}

// Reader reads a claimed archive from its start.
func (a *Archive) Reader() io.Reader { return io.NewSectionReader(a.file, 0, a.size) }

// Release ends a claim. The archive then stays for a while, unless it is spent.
func (a *Archive) Release(spent bool) {
	in := a.inbox
	in.mu.Lock()
	defer in.mu.Unlock()
	if a.users--; a.expiry != nil {
		a.expiry.Stop()
	}
	if spent || in.archives[a.key] != a {
		a.drop()
		return
	}
	a.expiry = time.AfterFunc(cmp.Or(in.life, archiveLife), func() {
		in.mu.Lock()
		defer in.mu.Unlock()
		if a.users == 0 {
			a.drop()
		}
	})
}

func (a *Archive) drop() {
	if a.inbox.archives[a.key] == a {
		delete(a.inbox.archives, a.key)
	}
	if a.users == 0 {
		_ = a.file.Close()
	}
}

// onHost explains a full disk.
func onHost(err error) error {
	if errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) {
		return schemas.Errorf(schemas.CodeNoCapacity, "the host's folder has no room for the import, which needs up to three times the image's size")
	}
	return err
}

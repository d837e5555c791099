package service

import (
	"cmp"
	"context"
	"errors"
	"io"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/sandstate/sandstate/events"
	"github.com/sandstate/sandstate/internal/failpoint"
	"github.com/sandstate/sandstate/internal/image"
	"github.com/sandstate/sandstate/internal/manifest"
	"github.com/sandstate/sandstate/internal/owner"
	"github.com/sandstate/sandstate/internal/tag"
	"github.com/sandstate/sandstate/objectstore"
	"github.com/sandstate/sandstate/schemas"
)

// maxBuilds bounds the memory and the disk that a host's imports take.
const maxBuilds = 2

// imageUploads holds the archives that this host is being sent.
type imageUploads struct {
	image.Inbox
	once   sync.Once
	builds *semaphore.Weighted
}

func (u *imageUploads) turns() *semaphore.Weighted {
	u.once.Do(func() { u.builds = semaphore.NewWeighted(maxBuilds) })
	return u.builds
}

// receivePiece takes a piece to the host that the import goes to. If that has
// changed, the client hears that the archive is missing, and sends it again.
func (n *Node) receivePiece(ctx context.Context, c *command, piece *schemas.UploadRequest) (any, error) {
	if host, ok := worker(n.Lease.Peers.Hosts(), c.address, ""); ok && !c.forwarded && host.Incarnation != n.self.Incarnation {
		return n.forward(ctx, host, c)
	}
	size, err := n.archives.Receive(c.address, piece)
	failpoint.Reach("import-piece")
	return schemas.UploadReply{Size: size}, err
}

func (n *Node) tryImport(ctx context.Context, c *command, req *schemas.ImportRequest) (any, error) {
	// The digest goes into the log, where a guess at the environment must not be
	// checked against it.
	salted := *c
	salted.digest = c.operation()
	_, reply, err := n.lookAtImport(ctx, &salted, req)
	if c.looked, c.replayed = salted.looked, salted.replayed; reply != nil || err != nil {
		return reply, err
	}
	return n.once(ctx, c, n.Lease.Peers.Hosts(), "", func(ctx context.Context) (any, error) { return n.importHere(ctx, &salted, req) })
}

// lookAtImport answers a repeat, and refuses what it can before the archive is sent.
func (n *Node) lookAtImport(ctx context.Context, c *command, req *schemas.ImportRequest) (own imageView, reply any, err error) {
	own, damage, err := n.Images.Salvage(ctx, c.address)
	if err != nil {
		return own, nil, again(err)
	}
	if then, settled, err := firstUse(ctx, n.Images, own.State.Keys, c); settled {
		return own, then.State.Describe(c.address), err
	}
	return own, nil, again(n.checkImport(ctx, own, damage, req))
}

// importHere finds all that is wrong with an archive before it stores anything.
func (n *Node) importHere(ctx context.Context, c *command, req *schemas.ImportRequest) (_ any, err error) {
	own, reply, err := n.lookAtImport(ctx, c, req) // a copy may just have finished, and spent the archive
	if reply != nil || err != nil {
		return reply, err
	}
	if err := image.CanImport(); err != nil {
		return nil, err
	}
	archive, err := n.archives.Claim(n.Dir, c.address, req)
	if err != nil {
		return nil, err
	}
	defer func() { archive.Release(!errors.Is(err, owner.ErrMoved) && !errors.Is(err, events.ErrConflict)) }()
	if err := n.archives.turns().Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer n.archives.turns().Release(1)
	own, err = n.buildImage(ctx, c, own, archive.Reader(), req)
	return own.State.Describe(c.address), again(err)
}

func (n *Node) checkImport(ctx context.Context, own imageView, damage string, req *schemas.ImportRequest) error {
	if damage != "" {
		return schemas.Errorf(schemas.CodeCorrupt, "%s: `image rm` still works", damage)
	}
	if name := own.Address().Name; !req.Replace {
		if own.State.Exists() {
			return imageExists(name)
		}
		if _, err := image.Find(ctx, n.Images, image.Shared, name); schemas.CodeOf(err) != schemas.CodeNotFound {
			return cmp.Or(err, imageExists(name))
		}
	}
	if req.Arch == "" {
		return nil
	}
	_, err := n.lendBoot(ctx, req.Arch)
	return err
}

func (n *Node) buildImage(ctx context.Context, c *command, v imageView, archive io.Reader, req *schemas.ImportRequest) (imageView, error) {
	root, err := image.Unpack(ctx, n.Dir, archive, req)
	if err != nil {
		return v, err
	}
	defer root.Close()
	if _, err := n.lendBoot(ctx, root.Arch); err != nil {
		return v, err
	}
	disk, err := root.Disk(ctx)
	if err != nil {
		return v, err
	}
	defer func() { _ = disk.Close() }()
	root.Close()
	info, err := disk.Stat()
	if err != nil {
		return v, err
	}
	// A collector dates an upload by its last message, so only a stall counts.
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stall := time.AfterFunc(tag.NextPatience, cancel)
	defer stall.Stop()
	blob, err := n.Store.Import(ctx, tag.Next(c.address, v.Sequence()), disk, info.Size(), func(int64) { stall.Reset(tag.NextPatience) })
	if err != nil {
		return v, err
	}
	failpoint.Reach("import-stored")
	return n.logImport(ctx, c, v, blob, schemas.ImageEvent{Arch: root.Arch, Size: schemas.Size(blob.Size), Source: &req.Source})
}

// logImport appends until the lender is seen to have kept the kernel throughout.
// Had it let go first, a collection might be erasing that kernel.
func (n *Node) logImport(ctx context.Context, c *command, v imageView, disk objectstore.Blob, d schemas.ImageEvent) (imageView, error) {
	lent, err := n.lendBoot(ctx, d.Arch)
	for cause := c.cause(); err == nil; cause = cause.Unkeyed() {
		m := manifest.Manifest{Kernel: lent.Kernel, Initrd: lent.Initrd, Disks: []objectstore.Blob{disk}}
		if d.Manifest, err = manifest.Put(ctx, n.Store, tag.Next(c.address, v.Sequence()), m); err != nil {
			break
		}
		if v, err = n.appendImage(ctx, v, cause, schemas.EventImported, d); err != nil {
			break
		}
		failpoint.Reach("import-logged")
		before := lent
		// A retry would find the key, and not look again.
		_, err = n.persist(ctx, func() (_ any, err error) {
			lent, err = n.lendBoot(ctx, d.Arch)
			return nil, again(err)
		})
		if lent.id == before.id {
			break
		}
	}
	return v, err
}

// bootLoan is the manifest of a shared image.
type bootLoan struct {
	manifest.Manifest
	id string
}

// lendBoot finds a kernel and a guest agent for an architecture that some host runs.
func (n *Node) lendBoot(ctx context.Context, arch string) (bootLoan, error) {
	archs := []string{n.self.Platform.Arch}
	for _, h := range n.Lease.Peers.Hosts() {
		if h.State == schemas.HostAlive && !slices.Contains(archs, h.Platform.Arch) {
			archs = append(archs, h.Platform.Arch)
		}
	}
	if !slices.Contains(archs, arch) {
		return bootLoan{}, schemas.Errorf(schemas.CodeIncompatible, "the image is for the architecture %s, and the hosts run %s", arch, strings.Join(archs, " and "))
	}
	var failure error
	for _, name := range []string{"base", "tiny"} {
		v, err := image.Find(ctx, n.Images, image.Shared, name)
		if contents, ok := v.State.Contents[arch]; ok && err == nil {
			m, err := manifest.Get(ctx, n.Store, contents.Manifest)
			return bootLoan{m, contents.Manifest}, err
		}
		if schemas.CodeOf(err) != schemas.CodeNotFound {
			failure = cmp.Or(failure, err)
		}
	}
	return bootLoan{}, cmp.Or(failure, schemas.Errorf(schemas.CodeNotFound,
		"an import takes its kernel from the image base or tiny, and neither exists for %s: `sandstate setup` and `sandstate init` provide them", arch))
}

package image

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/sandstate/sandstate/events"
	"github.com/sandstate/sandstate/internal/manifest"
	"github.com/sandstate/sandstate/objectstore"
	"github.com/sandstate/sandstate/schemas"
)

// Files are the local files that make up an image.
type Files struct {
	Arch                 string
	Kernel, Initrd, Disk string
}

// Uploader publishes images for every namespace. It stores each distinct file
// once, however many images share it.
type Uploader struct {
	JS    jetstream.JetStream
	Store *objectstore.Store
	// Progress, if set, hears of the bytes of each file as they are stored.
	Progress func(path string, done, size int64)

	digests map[string]string           // by path
	blobs   map[string]objectstore.Blob // by digest
}

// Upload makes files the newest contents of the named image. It reports false
// if they were that already. Damaged contents are replaced.
func (u *Uploader) Upload(ctx context.Context, name string, files Files) (bool, error) {
	if u.digests == nil {
		u.digests, u.blobs = map[string]string{}, map[string]objectstore.Blob{}
	}
	paths := []string{files.Kernel, files.Initrd, files.Disk}
	d := schemas.ImageEvent{Arch: files.Arch}
	for _, path := range paths {
		digest, err := u.digest(path)
		if err != nil {
			return false, err
		}
		d.Sources = append(d.Sources, digest)
	}
	log := events.NewLog(u.JS, Apply)
	for {
		v, damage, err := log.Salvage(ctx, Address(Shared, name))
		if err != nil {
			return false, err
		}
		kept, err := u.reuse(ctx, v.State.Contents[files.Arch], d.Sources)
		if err != nil || (kept == len(paths) && damage == "") {
			return false, err
		}
		if d.Manifest, d.Size, err = u.store(ctx, "image/"+name, paths); err != nil {
			return false, err
		}
		e := events.Event{Type: schemas.EventImported, Refs: []string{d.Manifest}}
		if d.Detail = damage; damage != "" {
			e.Type = schemas.EventReset
		}
		if e.Data, err = json.Marshal(d); err != nil {
			return false, err
		}
		if _, err := log.Append(ctx, v, e); !errors.Is(err, events.ErrConflict) {
			return err == nil, err
		}
	}
}

// reuse notes the blobs of old that are whole and still wanted, and counts them.
func (u *Uploader) reuse(ctx context.Context, old schemas.ImageEvent, wanted []string) (kept int, err error) {
	if len(old.Sources) != len(wanted) {
		return 0, nil
	}
	m, err := manifest.Get(ctx, u.Store, old.Manifest)
	if err != nil {
		return 0, unlessCorrupt(err)
	}
	for i, blob := range []objectstore.Blob{m.Kernel, m.Initrd, m.Disks[0]} {
		if old.Sources[i] != wanted[i] {
			continue
		}
		if err := u.Store.Verify(ctx, blob.Layers...); err == nil {
			u.blobs[wanted[i]] = blob
			kept++
		} else if err := unlessCorrupt(err); err != nil {
			return 0, err
		}
	}
	return kept, nil
}

func unlessCorrupt(err error) error {
	if schemas.CodeOf(err) == schemas.CodeCorrupt {
		return nil
	}
	return err
}

func (u *Uploader) store(ctx context.Context, owner string, paths []string) (string, schemas.Size, error) {
	var blobs []objectstore.Blob
	for _, path := range paths {
		blob, ok := u.blobs[u.digests[path]]
		if !ok {
			var err error
			if blob, err = u.storeFile(ctx, owner, path); err != nil {
				return "", 0, fmt.Errorf("upload %s: %w", path, err)
			}
			u.blobs[u.digests[path]] = blob
		}
		blobs = append(blobs, blob)
	}
	id, err := manifest.Put(ctx, u.Store, owner, manifest.Manifest{Kernel: blobs[0], Initrd: blobs[1], Disks: blobs[2:]})
	return id, schemas.Size(blobs[2].Size), err
}

func (u *Uploader) storeFile(ctx context.Context, owner, path string) (objectstore.Blob, error) {
	f, err := os.Open(path)
	if err != nil {
		return objectstore.Blob{}, err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return objectstore.Blob{}, err
	}
	return u.Store.Import(ctx, owner, f, info.Size(), func(done int64) {
		if u.Progress != nil {
			u.Progress(path, done, info.Size())
		}
	})
}

func (u *Uploader) digest(path string) (string, error) {
	if digest, ok := u.digests[path]; ok {
		return digest, nil
	}
	f, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer f.Close()
	h := sha256.New()
	if _, err := io.Copy(h, f); err != nil {
		return "", err
	}
	u.digests[path] = hex.EncodeToString(h.Sum(nil))
	return u.digests[path], nil
}

package oci

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"path"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/sandstate/sandstate/internal/rootfs"
)

// The files at the top of an OCI layout, and of what `docker save` writes. A
// newer Docker writes both.
const (
	layoutMark  = "oci-layout"
	layoutIndex = "index.json"
	savedIndex  = "manifest.json"
)

// folder opens the regular files of a folder or an unpacked tar, and none outside it.
type folder func(name string) (r io.ReadCloser, size int64, err error)

// savedImage is an entry of savedIndex.
type savedImage struct {
	Config   string
	RepoTags []string
	Layers   []string
}

func (f folder) has(name string) bool {
	r, _, err := f(name)
	return err == nil && r.Close() == nil
}

// holdsImages allows for a root filesystem with a manifest.json of its own.
func (f folder) holdsImages() bool {
	saved, err := f.saved()
	return f.has(layoutMark) || (err == nil && len(saved) > 0) || (f.has(savedIndex) && f.has("repositories"))
}

func (f folder) open(name string) (io.ReadCloser, int64, error) {
	r, size, err := f(path.Clean(name))
	if errors.Is(err, fs.ErrNotExist) {
		err = invalid("the source is incomplete: it lacks %.200q", name)
	}
	return r, size, err
}

func (f folder) decode(name string, digest v1.Hash, into any) error {
	return fetch(func(v1.Hash) (io.ReadCloser, error) {
		r, _, err := f.open(name)
		return r, err
	}, "file "+name, digest, into)
}

func (f folder) blob(digest v1.Hash) (io.ReadCloser, error) {
	r, _, err := f.open(path.Join("blobs", digest.Algorithm, digest.Hex))
	return r, err
}

func (f folder) manifest(digest v1.Hash) (io.ReadCloser, error) { return f.blob(digest) }

func (f folder) read(ctx context.Context, opts Options) (Image, error) {
	var all []candidate
	var err error
	if f.has(layoutMark) {
		all, err = f.laidOut()
	}
	// Docker 25 leaves an image that has no tag out of the layout's index.
	if err == nil && len(all) == 0 && f.has(savedIndex) {
		all, err = f.saved()
	}
	if err != nil {
		return Image{}, err
	}
	return opts.flatten(ctx, all)
}

func (f folder) laidOut() ([]candidate, error) {
	var index v1.IndexManifest
	if err := f.decode(layoutIndex, v1.Hash{}, &index); err != nil {
		return nil, err
	}
	s := survey{store: f}
	for _, d := range index.Manifests {
		names := []string{d.Annotations["io.containerd.image.name"], d.Annotations["org.opencontainers.image.ref.name"]}
		if err := s.visit(d, candidate{names: slices.DeleteFunc(names, func(n string) bool { return n == "" }), digest: d.Digest}); err != nil {
			return nil, err
		}
	}
	return s.found, nil
}

func (f folder) saved() (all []candidate, err error) {
	var images []savedImage
	if err := f.decode(savedIndex, v1.Hash{}, &images); err != nil {
		return nil, err
	}
	if len(images) > maxManifests {
		return nil, invalid("%s lists more than %d images", savedIndex, maxManifests)
	}
	for _, image := range images {
		// Each tool has its own way to name the file for the digest, which is the image's id.
		id, err := v1.NewHash("sha256:" + strings.TrimPrefix(strings.TrimSuffix(path.Base(image.Config), ".json"), "sha256:"))
		if err != nil {
			id, err = f.digestOf(image.Config)
		}
		if err != nil {
			return nil, rootfs.Blame(err, "read the configuration")
		}
		all = append(all, candidate{names: image.RepoTags, digest: id, load: func() (*parts, error) {
			p := &parts{}
			for _, name := range image.Layers {
				p.layers = append(p.layers, layer{open: func() (io.ReadCloser, int64, error) { return f.open(name) }})
			}
			return p, f.decode(image.Config, id, &p.config)
		}})
	}
	return all, nil
}

func (f folder) digestOf(name string) (v1.Hash, error) {
	r, _, err := f.open(name)
	if err != nil {
		return v1.Hash{}, err
	}
	defer func() { _ = r.Close() }()
	digest, _, err := v1.SHA256(io.LimitReader(r, maxDocument))
	return digest, err
}

package oci

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/sandstate/sandstate/internal/guestos/decompress"
	"github.com/sandstate/sandstate/internal/protocol"
	"github.com/sandstate/sandstate/internal/rootfs"
	"github.com/sandstate/sandstate/schemas"
)

type layer struct {
	// digest is of the layer as it is stored. An old `docker save` has none.
	digest v1.Hash
	open   func() (r io.ReadCloser, size int64, err error)
}

// flatten applies the layers of the candidate that the options ask for.
func (o Options) flatten(ctx context.Context, all []candidate) (Image, error) {
	c, p, err := o.choose(all)
	if err != nil {
		return Image{}, err
	}
	switch diffs := len(p.config.RootFS.DiffIDs); {
	case len(p.layers) > maxLayers:
		return Image{}, schemas.Errorf(schemas.CodeTooLarge, "the image has more than %d layers", maxLayers)
	case len(p.layers) != diffs:
		return Image{}, invalid("the image is damaged: its manifest lists %d layers, and its configuration %d", len(p.layers), diffs)
	}
	image := Image{
		Arch: protocol.ParseArch(p.config.Architecture), Env: map[string]string{}, Cwd: p.config.Config.WorkingDir,
		Source: schemas.ImageSource{Digest: c.digest.String()},
	}
	if len(c.names) > 0 {
		image.Source.Reference = c.nameFor(o.Ref)
	}
	for _, pair := range p.config.Config.Env {
		if name, value, ok := strings.Cut(pair, "="); ok && name != "" {
			image.Env[name] = value
		}
	}
	if image.Tree, err = rootfs.New(o.Dir); err != nil {
		return Image{}, err
	}
	for i, l := range p.layers {
		step := fmt.Sprintf("layer %d of %d", i+1, len(p.layers))
		if err := o.apply(ctx, image.Tree, step, l, p.config.RootFS.DiffIDs[i]); err != nil {
			image.Tree.Close()
			return Image{}, rootfs.Blame(err, "read %s", step)
		}
	}
	return image, nil
}

func (o Options) apply(ctx context.Context, tree *rootfs.Tree, step string, l layer, diffID v1.Hash) error {
	r, size, err := l.open()
	if err != nil {
		return err
	}
	defer func() { _ = r.Close() }()
	if size > rootfs.MaxArchive {
		return schemas.Errorf(schemas.CodeTooLarge, "it is %v, and the limit is %v", schemas.Size(size), schemas.Size(rootfs.MaxArchive))
	}
	stored := verified(o.watch("reading "+step, rootfs.Until(ctx, io.LimitReader(r, size+1)), size), l.digest)
	plain, err := decompress.Reader(stored)
	if err == nil {
		err = tree.Apply(rootfs.Until(ctx, verified(plain, diffID)))
	}
	if err == nil { // a decompressor may stop short of the end
		_, err = io.Copy(io.Discard, stored)
	}
	return err
}

// verified returns a reader that fails at its end unless all that it gave has the
// digest. The zero digest checks nothing.
func verified(r io.Reader, digest v1.Hash) io.Reader {
	if digest == (v1.Hash{}) {
		return r
	}
	h, _ := v1.Hasher(digest.Algorithm) // a Hash that has been parsed has one
	return &verifier{r, h, digest}
}

type verifier struct {
	io.Reader
	hash hash.Hash
	want v1.Hash
}

func (v *verifier) Read(p []byte) (int, error) {
	n, err := v.Reader.Read(p)
	if v.hash.Write(p[:n]); errors.Is(err, io.EOF) && hex.EncodeToString(v.hash.Sum(nil)) != v.want.Hex {
		err = invalid("it is damaged: it does not match its digest %s", v.want)
	}
	return n, err
}

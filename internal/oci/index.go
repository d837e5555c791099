package oci

import (
	"cmp"
	"encoding/json"
	"io"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/sandstate/sandstate/internal/protocol"
	"github.com/sandstate/sandstate/internal/rootfs"
	"github.com/sandstate/sandstate/schemas"
)

const (
	linux = "linux"
	// maxDocument bounds an index, a manifest or a configuration.
	maxDocument = 8 << 20
	// maxManifests bounds those that the indexes of one source list.
	maxManifests = 4096
	maxLayers    = 1024
)

// store is a registry's repository, or a layout. What it gives is unchecked.
type store interface {
	manifest(v1.Hash) (io.ReadCloser, error)
	blob(v1.Hash) (io.ReadCloser, error)
}

// candidate is one image for one platform.
type candidate struct {
	// names and digest are those of the top of its index.
	names  []string
	digest v1.Hash
	// platform may be nil until the candidate is loaded.
	platform *v1.Platform
	load     func() (*parts, error)
}

// parts is what an image is made of.
type parts struct {
	config config
	layers []layer
}

// config is as much of an image's configuration as matters here.
type config struct {
	v1.Platform
	Config struct {
		Env        []string
		WorkingDir string
	}
	RootFS struct {
		DiffIDs []v1.Hash `json:"diff_ids"`
	}
}

// survey lists the candidates under an index.
type survey struct {
	store
	found   []candidate
	visited int
}

func (s *survey) visit(d v1.Descriptor, top candidate) error {
	if s.visited++; s.visited > maxManifests {
		return schemas.Errorf(schemas.CodeTooLarge, "the source lists more than %d manifests", maxManifests)
	}
	switch {
	case d.Annotations["vnd.docker.reference.type"] != "", d.Platform != nil && d.Platform.OS == "unknown": // an attestation
	case d.MediaType.IsIndex():
		var index v1.IndexManifest
		if err := fetch(s.manifest, "index", d.Digest, &index); err != nil {
			return err
		}
		for _, child := range index.Manifests {
			if err := s.visit(child, top); err != nil {
				return err
			}
		}
	case d.MediaType.IsSchema1():
		return schemas.Errorf(schemas.CodeIncompatible, "the image has a manifest of Docker's schema 1, which is obsolete: push it again with a newer tool")
	case d.MediaType.IsImage() && (d.ArtifactType == "" || isConfig(d.ArtifactType)):
		top.platform, top.load = d.Platform, func() (*parts, error) { return s.load(d.Digest) }
		s.found = append(s.found, top)
	}
	return nil
}

func isConfig(mediaType string) bool {
	return mediaType == "application/vnd.oci.image.config.v1+json" || mediaType == "application/vnd.docker.container.image.v1+json"
}

func (s *survey) load(digest v1.Hash) (*parts, error) {
	var m v1.Manifest
	if err := fetch(s.manifest, "manifest", digest, &m); err != nil {
		return nil, err
	}
	if !isConfig(string(m.Config.MediaType)) {
		return nil, invalid("the source is not a container image, but a %.100q", m.Config.MediaType)
	}
	p := &parts{}
	for _, d := range m.Layers {
		if strings.HasSuffix(string(d.MediaType), "+encrypted") {
			return nil, schemas.Errorf(schemas.CodeIncompatible, "the image's layers are encrypted")
		}
		p.layers = append(p.layers, layer{d.Digest, func() (io.ReadCloser, int64, error) {
			r, err := s.blob(d.Digest)
			return r, d.Size, err
		}})
	}
	return p, fetch(s.blob, "configuration", m.Config.Digest, &p.config)
}

// fetch reads a JSON document, and checks it against its digest unless that is zero.
func fetch(open func(v1.Hash) (io.ReadCloser, error), what string, digest v1.Hash, into any) error {
	r, err := open(digest)
	if err != nil {
		return rootfs.Blame(err, "read the %s", what)
	}
	defer func() { _ = r.Close() }()
	data, err := io.ReadAll(io.LimitReader(verified(r, digest), maxDocument+1))
	if len(data) > maxDocument {
		err = schemas.Errorf(schemas.CodeTooLarge, "it is larger than %v", schemas.Size(maxDocument))
	} else if err == nil {
		err = json.Unmarshal(data, into)
	}
	return rootfs.Blame(err, "read the %s", what)
}

// choose returns the one image that the options ask for.
func (o Options) choose(all []candidate) (best candidate, p *parts, err error) {
	matching := slices.DeleteFunc(slices.Clone(all), func(c candidate) bool { return o.Ref != "" && c.nameFor(o.Ref) == "" })
	switch {
	case len(all) == 0:
		return best, nil, invalid("the source holds no container image")
	case len(matching) == 0:
		return best, nil, schemas.Errorf(schemas.CodeNotFound, "the source has no image %q: it has %s", o.Ref, listNames(all))
	}
	var fitting []candidate
	var platforms []string
	for _, c := range matching {
		if c.platform == nil {
			if p, err = c.load(); err != nil {
				return best, nil, err
			}
			c.platform = &p.config.Platform
		}
		if platforms = append(platforms, c.platform.OS+"/"+c.platform.Architecture); o.rank(c.platform.OS, c.platform.Architecture) >= 0 {
			fitting = append(fitting, c)
		}
	}
	if len(fitting) == 0 {
		return best, nil, o.wrongPlatform(platforms...)
	}
	// The lowest variant asks the least of a CPU.
	best = slices.MinFunc(fitting, func(a, b candidate) int {
		return cmp.Or(cmp.Compare(o.rank(linux, a.platform.Architecture), o.rank(linux, b.platform.Architecture)), cmp.Compare(a.platform.Variant, b.platform.Variant))
	})
	if slices.ContainsFunc(fitting, func(c candidate) bool {
		return c.digest != best.digest && (c.platform.Equals(*best.platform) || !slices.Equal(c.names, best.names))
	}) {
		return best, nil, invalid("the source has several images: give --ref with one of %s", listNames(fitting))
	}
	if p == nil || len(matching) > 1 {
		if p, err = best.load(); err != nil {
			return best, nil, err
		}
	}
	if o.rank(p.config.OS, p.config.Architecture) < 0 { // an index can be wrong
		return best, nil, o.wrongPlatform(p.config.OS + "/" + p.config.Architecture)
	}
	return best, p, nil
}

// rank is below zero for a platform that will not do.
func (o Options) rank(os, arch string) int {
	if os != linux && os != "" {
		return -1
	}
	return slices.Index(o.Archs, protocol.ParseArch(arch))
}

func (o Options) wrongPlatform(has ...string) error {
	return schemas.Errorf(schemas.CodeIncompatible, "the image is for the wrong architecture or system: it is for %s, and linux/%s is needed",
		listSome(has), strings.Join(o.Archs, " or linux/"))
}

// nameFor returns the name of c that ref stands for, or "". Every name will do
// for the empty ref, and for the start of c's digest.
func (c candidate) nameFor(ref string) string {
	const shortID = 12
	if id := strings.TrimPrefix(ref, c.digest.Algorithm+":"); ref == "" || (len(id) >= shortID && strings.HasPrefix(c.digest.Hex, id)) {
		return append(slices.Clip(c.names), c.digest.String())[0]
	}
	for _, n := range c.names {
		if n == ref || strings.HasSuffix(n, ":"+ref) || inFull(n) == inFull(ref) {
			return n
		}
	}
	return ""
}

func inFull(reference string) string {
	ref, err := name.ParseReference(reference)
	if err != nil {
		return reference
	}
	return strings.Replace(ref.Name(), name.DefaultRegistry+"/", "docker.io/", 1)
}

func listNames(all []candidate) string {
	var names []string
	for _, c := range all {
		names = append(names, c.nameFor(""))
	}
	return listSome(names)
}

func listSome(words []string) string {
	const most = 20
	if words = slices.Compact(slices.Sorted(slices.Values(words))); len(words) > most {
		words = append(words[:most], "and more")
	}
	return strings.Join(words, ", ")
}

package oci

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"

	"github.com/sandstate/sandstate/schemas"
)

// errPlainHTTP is no *schemas.Error, since it mostly comes beside the real cause.
var errPlainHTTP = errors.New("plain HTTP needs --plain-http")

// repository is a [store] in a registry.
type repository struct {
	name.Repository
	ctx    context.Context
	puller *remote.Puller
	top    *remote.Descriptor
}

func parseReference(reference string, plainHTTP bool) (name.Reference, error) {
	// The library's error would quote them.
	if before, after, ok := strings.Cut(reference, "@"); ok && !strings.HasPrefix(after, "sha") && strings.Contains(before, ":") {
		return nil, invalid("after an @ must come a digest. An image's name cannot hold credentials: give them with `docker login`")
	}
	ref, err := name.ParseReference(reference)
	if err != nil {
		return nil, invalid("the source is neither a file, a folder nor an image's name, which is [REGISTRY/]NAME[:TAG|@DIGEST] in lower case")
	}
	if plainHTTP || isLoopback(&url.URL{Host: ref.Context().RegistryStr()}) {
		return name.ParseReference(reference, name.Insecure)
	}
	return ref, nil
}

func isLoopback(u *url.URL) bool {
	address, err := netip.ParseAddr(u.Hostname())
	return u.Hostname() == "localhost" || (err == nil && address.IsLoopback())
}

// needTLS keeps credentials off the wire. Left to itself, the library falls back
// to plain HTTP on any private address.
type needTLS struct{ http.RoundTripper }

func (n needTLS) RoundTrip(req *http.Request) (*http.Response, error) {
	if req.URL.Scheme != "https" && !isLoopback(req.URL) {
		return nil, errPlainHTTP
	}
	return n.RoundTripper.RoundTrip(req)
}

func pull(ctx context.Context, reference string, opts Options) (Image, error) {
	ref, err := parseReference(reference, opts.PlainHTTP)
	if err != nil {
		return Image{}, err
	}
	if opts.Ref != "" {
		return Image{}, invalid("--ref picks among the images of a file or folder: in a registry, the name has the tag or digest")
	}
	r := &repository{Repository: ref.Context(), ctx: ctx}
	var trips http.RoundTripper = impatient{remote.DefaultTransport, cmp.Or(opts.silence, maxSilence)}
	if !opts.PlainHTTP {
		trips = needTLS{trips}
	}
	r.puller, err = remote.NewPuller(remote.WithAuthFromKeychain(authn.DefaultKeychain), remote.WithTransport(trips), remote.WithUserAgent("sandstate"))
	if err != nil {
		return Image{}, err
	}
	full := inFull(reference)
	if opts.Progress != nil {
		opts.Progress("finding "+reference, 0, 0)
	}
	if r.top, err = r.puller.Get(ctx, ref); err != nil {
		return Image{}, fmt.Errorf("pull %s: %w", full, r.explain(err))
	}
	s := survey{store: r}
	if err := s.visit(r.top.Descriptor, candidate{names: []string{full}, digest: r.top.Digest}); err != nil {
		return Image{}, err
	}
	return opts.flatten(ctx, s.found)
}

func (r *repository) manifest(digest v1.Hash) (_ io.ReadCloser, err error) {
	d := r.top
	if digest != d.Digest {
		if d, err = r.puller.Get(r.ctx, r.Digest(digest.String())); err != nil {
			return nil, r.explain(err)
		}
	}
	return io.NopCloser(bytes.NewReader(d.Manifest)), nil
}

func (r *repository) blob(digest v1.Hash) (io.ReadCloser, error) {
	l, err := r.puller.Layer(r.ctx, r.Digest(digest.String()))
	if err != nil {
		return nil, r.explain(err)
	}
	body, err := l.Compressed()
	if err != nil {
		return nil, r.explain(err)
	}
	return download{body}, nil
}

// download tells a broken connection from a damaged layer.
type download struct{ io.ReadCloser }

func (d download) Read(p []byte) (int, error) {
	n, err := d.ReadCloser.Read(p)
	if _, broken := errors.AsType[net.Error](err); broken || errors.Is(err, io.ErrUnexpectedEOF) {
		err = schemas.Errorf(schemas.CodeUnavailable, "the download broke off: %v", err)
	}
	return n, err
}

func (r *repository) explain(err error) error {
	refusal, answered := errors.AsType[*transport.Error](err)
	_, unreached := errors.AsType[*url.Error](err)
	switch {
	case r.ctx.Err() != nil:
		return r.ctx.Err()
	case answered && (refusal.StatusCode == http.StatusUnauthorized || refusal.StatusCode == http.StatusForbidden):
		return schemas.Errorf(schemas.CodeNotFound, "the registry refused access, or has no such image: check the name, and `docker login %s`", r.RegistryStr())
	case answered && refusal.StatusCode == http.StatusNotFound:
		return schemas.Errorf(schemas.CodeNotFound, "the registry does not have it: %v", err)
	case errors.Is(err, http.ErrSchemeMismatch) && !isLoopback(&url.URL{Host: r.RegistryStr()}):
		return invalid("the registry has no TLS: give --plain-http to use it all the same")
	case answered, unreached, errors.Is(err, os.ErrDeadlineExceeded), errors.Is(err, io.ErrUnexpectedEOF):
		return schemas.Errorf(schemas.CodeUnavailable, "%v", err)
	}
	return invalid("%v", err)
}

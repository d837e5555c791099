// Package oci reads a root filesystem from wherever container images are kept: a
// registry, a `docker save` file, an OCI layout, or a plain tarball.
package oci

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/sandstate/sandstate/internal/guestos/decompress"
	"github.com/sandstate/sandstate/internal/rootfs"
	"github.com/sandstate/sandstate/schemas"
)

// Options say which image of a source to read, and how.
type Options struct {
	// Archs lists the architectures that will do, the best first.
	Archs []string
	// Ref picks one of an archive's images, by name, tag or digest.
	Ref string
	// PlainHTTP allows a registry beyond loopback to go without TLS.
	PlainHTTP bool
	// Stdin is what the source "-" reads.
	Stdin io.Reader
	// Dir is for temporary files, which have no name. The default is [os.TempDir].
	Dir string
	// Progress, if set, hears of the bytes read. A total of zero is unknown.
	Progress func(step string, done, total int64)

	// silence is maxSilence, unless a test has set it.
	silence time.Duration
}

// Image is a root filesystem with its layers flattened. The caller closes its tree.
type Image struct {
	Tree *rootfs.Tree
	Arch string
	Env  map[string]string
	Cwd  string
	// Source has no local path in it.
	Source schemas.ImageSource
}

const registryScheme = "docker://"

// pathLike matches what no one would mean as the name of an image.
var pathLike = regexp.MustCompile(`^[./~]|^[A-Za-z]:[\\/]|\\|/$|(?i)\.(tar|tgz|txz|tzst|tbz2?|gz|xz|zstd?|bz2|lz4|zip|oci|img)$`)

// Read takes source to be a file or folder if one has that name, and else an
// image in a registry. What looks like a path never goes to a registry.
func Read(ctx context.Context, source string, opts Options) (Image, error) {
	local, name, err := locate(source)
	switch {
	case err != nil:
		return Image{}, err
	case !local:
		return pull(ctx, name, opts)
	case name == "-":
		return readArchive(ctx, "standard input", opts.Stdin, 0, opts)
	}
	f, err := os.Open(name)
	if err != nil {
		return Image{}, err
	}
	defer func() { _ = f.Close() }()
	info, err := f.Stat()
	if err != nil {
		return Image{}, err
	}
	if info.IsDir() {
		return readFolder(ctx, name, opts)
	}
	return readArchive(ctx, name, f, info.Size(), opts)
}

func locate(source string) (local bool, name string, err error) {
	if ref, ok := strings.CutPrefix(source, registryScheme); ok {
		return false, ref, nil
	}
	_, err = os.Stat(source)
	if err == nil || source == "-" {
		return true, source, nil
	}
	if strings.Contains(source, "://") {
		return false, "", invalid("a source cannot be a URL: name an image as REGISTRY/NAME:TAG, or download the file first")
	}
	// As skopeo and podman spell them.
	for _, prefix := range []string{"oci:", "oci-archive:", "docker-archive:"} {
		if path, ok := strings.CutPrefix(source, prefix); ok {
			if _, err := os.Stat(path); err != nil {
				return false, "", schemas.Errorf(schemas.CodeNotFound, "there is no file or folder %s", path)
			}
			return true, path, nil
		}
	}
	if strings.HasPrefix(source, "docker-daemon:") {
		return false, "", invalid("sandstate does not talk to Docker: use `docker save IMAGE | sandstate image import NAME -`")
	}
	parent, _ := os.Stat(filepath.Dir(source))
	inFolder := strings.Contains(source, "/") && !strings.ContainsAny(source, ":@") && parent != nil && parent.IsDir()
	switch {
	case !inFolder && !pathLike.MatchString(source):
		return false, strings.TrimSpace(source), nil
	case !errors.Is(err, fs.ErrNotExist):
		return false, "", err
	}
	return false, "", schemas.Errorf(schemas.CodeNotFound, "there is no file or folder %s (for an image in a registry, put %s before its name)", source, registryScheme)
}

func invalid(format string, args ...any) error {
	return schemas.Errorf(schemas.CodeInvalid, format, args...)
}

func readFolder(ctx context.Context, name string, opts Options) (Image, error) {
	root, err := os.OpenRoot(name)
	if err != nil {
		return Image{}, err
	}
	defer func() { _ = root.Close() }()
	files := folder(func(name string) (io.ReadCloser, int64, error) {
		info, err := root.Stat(name)
		if err != nil {
			return nil, 0, err
		} else if !info.Mode().IsRegular() {
			return nil, 0, fs.ErrNotExist
		}
		f, err := root.Open(name)
		return f, info.Size(), err
	})
	if !files.holdsImages() {
		return Image{}, invalid("the folder %s is not an OCI layout: for a root filesystem, use `tar -C FOLDER -c . | sandstate image import NAME -`, "+
			"and for an image in a registry, put %s before its name", name, registryScheme)
	}
	return files.read(ctx, opts)
}

// readArchive has to unpack a tar to know what it is, since an image's manifest
// may come last.
func readArchive(ctx context.Context, name string, r io.Reader, size int64, opts Options) (image Image, err error) {
	tree, err := rootfs.New(opts.Dir)
	if err != nil {
		return image, err
	}
	defer func() {
		if image.Tree != tree {
			tree.Close()
		}
	}()
	if size == 0 { // a pipe, whose writer may never send another byte
		piped, w := io.Pipe()
		defer context.AfterFunc(ctx, func() { _ = w.CloseWithError(ctx.Err()) })()
		defer func() { _ = piped.Close() }()
		go func(from io.Reader) {
			_, err := io.Copy(w, from)
			_ = w.CloseWithError(err)
		}(r)
		r = piped
	}
	digest := sha256.New()
	plain, err := decompress.Reader(io.TeeReader(opts.watch("reading "+filepath.Base(name), r, size), digest))
	if err == nil {
		err = tree.Extract(rootfs.Until(ctx, plain))
	}
	if err != nil {
		return image, rootfs.Blame(err, "read %s", name)
	}
	files := folder(func(name string) (io.ReadCloser, int64, error) {
		f := tree.Find(name)
		if f == nil || f.IsDir() {
			return nil, 0, fs.ErrNotExist
		}
		return io.NopCloser(tree.Open(f)), f.Size, nil
	})
	if files.holdsImages() {
		return files.read(ctx, opts)
	}
	arch, err := tree.Arch()
	switch {
	case err != nil:
		return image, err
	case opts.Ref != "":
		return image, invalid("%s is a root tarball, which has no images for --ref to pick from", name)
	case opts.rank(linux, arch) < 0:
		return image, opts.wrongPlatform(linux + "/" + arch)
	}
	return Image{Tree: tree, Arch: arch, Source: schemas.ImageSource{Digest: "sha256:" + hex.EncodeToString(digest.Sum(nil))}}, nil
}

func (o Options) watch(step string, r io.Reader, total int64) io.Reader {
	if o.Progress == nil {
		return r
	}
	return io.TeeReader(r, &tally{report: func(done int64) { o.Progress(step, done, total) }})
}

type tally struct {
	done   int64
	report func(int64)
}

func (t *tally) Write(p []byte) (int, error) {
	t.done += int64(len(p))
	t.report(t.done)
	return len(p), nil
}

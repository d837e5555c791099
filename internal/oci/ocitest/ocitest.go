// Package ocitest makes container images, and a registry on loopback, for tests.
package ocitest

import (
	"archive/tar"
	"bytes"
	"encoding/base64"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/stretchr/testify/require"
)

// Entry is one of a tar's.
type Entry struct {
	tar.Header
	Content string
}

// File is a regular file that anyone may run.
func File(name, content string) Entry {
	return Entry{tar.Header{Typeflag: tar.TypeReg, Name: name, Mode: 0o755, Size: int64(len(content))}, content}
}

// Dir is a folder.
func Dir(name string) Entry {
	return Entry{Header: tar.Header{Typeflag: tar.TypeDir, Name: name, Mode: 0o755}}
}

// Symlink is a symbolic link.
func Symlink(name, target string) Entry {
	return Entry{Header: tar.Header{Typeflag: tar.TypeSymlink, Name: name, Linkname: target}}
}

// Link is a hard link.
func Link(name, target string) Entry {
	return Entry{Header: tar.Header{Typeflag: tar.TypeLink, Name: name, Linkname: target}}
}

// Program is the start of an ELF file for amd64 or arm64.
func Program(arch string) string {
	return "\x7fELF\x02\x01\x01\x00\x00\x00\x00\x00\x00\x00\x00\x00\x02\x00" + map[string]string{"amd64": "\x3e\x00", "arm64": "\xb7\x00"}[arch]
}

// Tar packs entries.
func Tar(t require.TestingT, entries ...Entry) []byte {
	var out bytes.Buffer
	w := tar.NewWriter(&out)
	for _, e := range entries {
		require.NoError(t, w.WriteHeader(&e.Header))
		_, err := io.WriteString(w, e.Content)
		require.NoError(t, err)
	}
	require.NoError(t, w.Close())
	return out.Bytes()
}

// Image stacks layers, each of which is a tar.
func Image(t testing.TB, platform string, config v1.Config, layers ...[]byte) v1.Image {
	p, err := v1.ParsePlatform(platform)
	require.NoError(t, err)
	image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{OS: p.OS, Architecture: p.Architecture, Config: config, RootFS: v1.RootFS{Type: "layers"}})
	require.NoError(t, err)
	for _, data := range layers {
		layer, err := tarball.LayerFromOpener(func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(data)), nil })
		require.NoError(t, err)
		image, err = mutate.AppendLayers(image, layer)
		require.NoError(t, err)
	}
	return image
}

// Password is the one that a Registry asks for.
const Password = "open-sesame"

// Registry serves images on loopback to those who have the password.
type Registry struct {
	Host string
	// DockerConfig is a folder that has the credentials, for DOCKER_CONFIG.
	DockerConfig string
}

// NewRegistry starts one. Unless it is nil, wrap stands between clients and its contents.
func NewRegistry(t testing.TB, wrap func(http.Handler) http.Handler) *Registry {
	contents := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	if wrap != nil {
		contents = wrap(contents)
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, password, _ := r.BasicAuth(); password != Password {
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		contents.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	r := &Registry{Host: server.Listener.Addr().String(), DockerConfig: t.TempDir()}
	config := fmt.Sprintf(`{"auths":{%q:{"auth":%q}}}`, r.Host, base64.StdEncoding.EncodeToString([]byte("tester:"+Password)))
	require.NoError(t, os.WriteFile(filepath.Join(r.DockerConfig, "config.json"), []byte(config), 0o600))
	return r
}

// Push stores an image or an index, and returns its full name.
func (r *Registry) Push(t testing.TB, repository string, what remote.Taggable) string {
	ref, err := name.ParseReference(r.Host + "/" + repository)
	require.NoError(t, err)
	require.NoError(t, remote.Push(ref, what, remote.WithAuth(&authn.Basic{Username: "tester", Password: Password})))
	return ref.Name()
}

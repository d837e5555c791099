package oci

import (
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/internal/oci/ocitest"
	"github.com/sandstate/sandstate/schemas"
)

func TestRegistry(t *testing.T) {
	registry := ocitest.NewRegistry(t, nil)
	index := multiArch(t)
	tag, digest := registry.Push(t, "team/app:v1", index), must(index.Digest()).String()
	arm := registry.Push(t, "team/arm", sample(t, "linux/arm64", "arm"))

	t.Setenv("DOCKER_CONFIG", registry.DockerConfig)
	var steps []string
	got := requireMark(t, "linux/amd64", tag, Options{Progress: func(step string, _, _ int64) { steps = append(steps, step) }})
	require.Equal(t, schemas.ImageSource{Reference: tag, Digest: digest}, got.Source)
	require.Contains(t, steps, "reading layer 2 of 2")
	requireMark(t, "linux/arm64", "docker://"+registry.Host+"/team/app@"+digest, Options{Archs: []string{"arm64"}})
	requireRefused(t, schemas.CodeIncompatible, "linux/arm64", arm, Options{})
	requireRefused(t, schemas.CodeNotFound, "does not have it", registry.Host+"/team/app:v2", Options{})

	require.NoError(t, os.WriteFile(filepath.Join(registry.DockerConfig, "config.json"), []byte("{}"), 0o600))
	requireRefused(t, schemas.CodeNotFound, "docker login "+registry.Host, tag, Options{})
}

func TestRegistryThatSendsOtherBytes(t *testing.T) {
	image := sample(t, "linux/amd64", "right")
	layer := must(image.Manifest()).Layers[1].Digest.String()
	var cut atomic.Bool
	registry := ocitest.NewRegistry(t, func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.Method != http.MethodGet || !strings.HasSuffix(r.URL.Path, layer) {
				next.ServeHTTP(w, r)
				return
			}
			right := httptest.NewRecorder()
			next.ServeHTTP(right, r)
			data := right.Body.Bytes()
			w.Header().Set("Content-Length", right.Header().Get("Content-Length"))
			if data[5] ^= 1; cut.Load() {
				data = data[:len(data)/2]
			}
			_, _ = w.Write(data)
		})
	})
	t.Setenv("DOCKER_CONFIG", registry.DockerConfig)
	tag := registry.Push(t, "app", image)
	requireRefused(t, schemas.CodeInvalid, "checksum", tag, Options{})
	cut.Store(true)
	requireRefused(t, schemas.CodeUnavailable, "read layer 2 of 2", tag, Options{})
}

// answering stands in for the network.
type answering struct{}

func (answering) RoundTrip(*http.Request) (*http.Response, error) { return &http.Response{}, nil }

func TestPlainHTTPIsOnlyForLoopback(t *testing.T) {
	for url, want := range map[string]error{
		"http://127.0.0.2:5000": nil, "http://[::1]": nil, "http://localhost": nil, "https://example.test": nil,
		"http://10.0.0.1:5000": errPlainHTTP, "http://example.test": errPlainHTTP, "http://localhost.example.test": errPlainHTTP,
	} {
		_, err := needTLS{answering{}}.RoundTrip(must(http.NewRequest(http.MethodGet, url, nil)))
		require.Equal(t, want, err, url)
	}
	for reference, scheme := range map[string]string{"localhost/app": "http", "127.0.0.2:5000/app": "http", "example.test/app": "https"} {
		require.Equal(t, scheme, must(parseReference(reference, false)).Context().Scheme(), reference)
	}
	require.Equal(t, "http", must(parseReference("example.test/app", true)).Context().Scheme())
}

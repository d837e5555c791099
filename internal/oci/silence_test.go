package oci

import (
	"context"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/internal/oci/ocitest"
	"github.com/sandstate/sandstate/schemas"
)

func TestASilentRegistryIsGivenUp(t *testing.T) {
	image := sample(t, "linux/amd64", "right")
	layer := must(image.Manifest()).Layers[1].Digest.String()
	for name, c := range map[string]struct {
		path   string
		begins bool
	}{"before a layer": {layer, false}, "in a layer": {layer, true}, "in a manifest": {"/manifests/latest", true}} {
		t.Run(name, func(t *testing.T) {
			var pushed atomic.Bool
			registry := ocitest.NewRegistry(t, func(next http.Handler) http.Handler {
				return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
					if !pushed.Load() || !strings.HasSuffix(r.URL.Path, c.path) {
						next.ServeHTTP(w, r)
						return
					}
					if c.begins {
						_ = http.NewResponseController(w).Flush()
					}
					<-r.Context().Done()
				})
			})
			t.Setenv("DOCKER_CONFIG", registry.DockerConfig)
			tag := registry.Push(t, "app", image)
			pushed.Store(true)
			requireRefused(t, schemas.CodeUnavailable, "sent nothing", tag, Options{silence: 200 * time.Millisecond})
		})
	}
}

func TestASilentPipeDoesNotOutlastItsContext(t *testing.T) {
	r, w := io.Pipe()
	defer w.Close()
	ctx, cancel := context.WithCancel(t.Context())
	go func() {
		_, _ = w.Write(ocitest.Tar(t, ocitest.File("a", "1"))[:600])
		cancel()
	}()
	_, err := Read(ctx, "-", Options{Stdin: r, Dir: t.TempDir()})
	require.ErrorContains(t, err, context.Canceled.Error())
}

// Package guestostest gives tests a kernel, images and the checkout's guest agent.
package guestostest

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"

	"github.com/sandstate/sandstate/internal/guestos"
)

var (
	mu     sync.Mutex
	assets guestos.Assets
	// startDir lies in the module even after a test has changed folder.
	startDir, _ = os.Getwd()
)

// Assets builds cmd/sandstate-guest and runs Setup in the default cache for
// the named images, or for tiny if none is named. Later calls reuse the result.
// The files are shared: copy an image before writing to it.
func Assets(t testing.TB, images ...string) guestos.Assets {
	t.Helper()
	if len(images) == 0 {
		images = []string{"tiny"}
	}
	mu.Lock()
	defer mu.Unlock()
	for _, name := range images {
		if assets.Images[name] != "" {
			continue
		}
		made, err := setup(t, images)
		if err != nil {
			t.Fatalf("prepare the guest: %v", err)
		}
		assets = made
	}
	return assets
}

func setup(t testing.TB, images []string) (guestos.Assets, error) {
	if os.Getenv("SANDSTATE_TEST_PROGRAMS") != "" {
		return guestos.Load("") // on an emulated host, which has a prepared cache and no Go
	}
	guest := filepath.Join(t.TempDir(), "sandstate-guest")
	build := exec.Command("go", "build", "-trimpath", "-ldflags=-s -w", "-o", guest, "github.com/sandstate/sandstate/cmd/sandstate-guest")
	build.Dir = startDir
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if out, err := build.CombinedOutput(); err != nil {
		return guestos.Assets{}, fmt.Errorf("go build: %w\n%s", err, out)
	}
	return guestos.Setup(context.Background(), guestos.Options{Guest: guest, Images: images, Progress: func(step string) { t.Log(step) }})
}

package trial

import (
	"crypto/rand"
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/internal/image"
	"github.com/sandstate/sandstate/internal/natstest"
	"github.com/sandstate/sandstate/internal/streams"
	"github.com/sandstate/sandstate/objectstore"
	"github.com/sandstate/sandstate/schemas"
)

func TestKernelComesFromAnImageOfThisArchitecture(t *testing.T) {
	ctx, js := t.Context(), natstest.Start(t, 1).Connect()
	require.NoError(t, streams.Create(ctx, js, 1))
	require.NoError(t, objectstore.AddBucket(ctx, js, 0, 1, 0))
	store, err := objectstore.Open(ctx, js, objectstore.Options{})
	require.NoError(t, err)
	defer store.Close()
	file := func(size int) string {
		data, path := make([]byte, size), filepath.Join(t.TempDir(), "file")
		_, _ = rand.Read(data) // never fails
		require.NoError(t, os.WriteFile(path, data, 0o600))
		return path
	}
	upload := func(name, arch string) image.Files {
		files := image.Files{Arch: arch, Kernel: file(4<<20 + 123), Initrd: file(77), Disk: file(4096)}
		_, err := (&image.Uploader{JS: js, Store: store}).Upload(ctx, name, files)
		require.NoError(t, err)
		return files
	}

	upload("base", "riscv64")
	_, err = FromImage(ctx, js, store, t.TempDir())
	require.Equal(t, schemas.CodeNotFound, schemas.CodeOf(err))
	require.ErrorContains(t, err, "sandstate init")

	want := upload("tiny", runtime.GOARCH)
	got, err := FromImage(ctx, js, store, t.TempDir())
	require.NoError(t, err)
	for from, to := range map[string]string{want.Kernel: got.Kernel, want.Initrd: got.Initrd} {
		original, err := os.ReadFile(from)
		require.NoError(t, err)
		fetched, err := os.ReadFile(to)
		require.NoError(t, err)
		require.Equal(t, original, fetched)
	}
}

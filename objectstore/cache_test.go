package objectstore

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/sandstate/sandstate/internal/natstest"
)

func cacheFiles(t *testing.T, dir string) []string {
	paths, err := filepath.Glob(filepath.Join(dir, "*.cache"))
	require.NoError(t, err)
	require.NotEmpty(t, paths)
	return paths
}

func TestTheCacheSurvivesRestartsAndHealsItself(t *testing.T) {
	js := withBucket(t, natstest.Start(t, 1), 0)
	o := Options{CacheDir: t.TempDir()}
	data := noise(1, (segmentFrames+5)*frameBytes)
	blob := importBytes(t, open(t, js, o), data)
	fetched := func(damage func(path string)) int64 {
		s := open(t, js, o)
		for _, path := range cacheFiles(t, o.CacheDir) {
			damage(path)
		}
		requireBlob(t, s, blob, data)
		return s.Stats().FetchedBytes
	}
	none := func(string) {}
	require.Zero(t, fetched(none), "it holds what this host wrote")
	for name, damage := range map[string]func(string){
		"changed": func(path string) {
			stored, err := os.ReadFile(path)
			require.NoError(t, err)
			stored[len(stored)/2] ^= 1
			require.NoError(t, os.WriteFile(path, stored, 0o600))
		},
		"cut short": func(path string) { require.NoError(t, os.Truncate(path, 3)) },
		"too long": func(path string) {
			require.NoError(t, os.Truncate(path, 0))
			require.NoError(t, os.Truncate(path, 4<<20))
		},
		"deleted": func(string) { require.NoError(t, os.RemoveAll(o.CacheDir)) },
	} {
		require.Positive(t, fetched(damage), name)
		require.Zero(t, fetched(none), name)
	}
}

func TestTheCacheKeepsTheRecentlyUsedWithinItsBound(t *testing.T) {
	js := withBucket(t, natstest.Start(t, 1), 0)
	o := Options{CacheDir: t.TempDir(), CacheBytes: 1 << 20}
	bystander := filepath.Join(o.CacheDir, "notes")
	require.NoError(t, os.WriteFile(bystander, noise(0, 2<<20), 0o600))
	requireWithin := func(limit int64) {
		var used int64
		for _, path := range cacheFiles(t, o.CacheDir) {
			var stat syscall.Stat_t
			require.NoError(t, syscall.Stat(path, &stat))
			used += stat.Blocks * 512
		}
		require.LessOrEqual(t, used, limit)
	}
	s := open(t, js, o)
	hot := importBytes(t, s, noise(0, 200<<10))
	for i := range byte(10) {
		importBytes(t, s, noise(i+1, 300<<10))
		requireWithin(o.CacheBytes)
		s.memory = newMemoryCache()
		requireBlob(t, s, hot, noise(0, 200<<10))
	}
	require.Zero(t, s.Stats().FetchedBytes)

	o.CacheBytes /= 2
	open(t, js, o)
	requireWithin(o.CacheBytes)
	require.FileExists(t, bystander)
}

func TestAFullCacheDiskIsNoError(t *testing.T) {
	dir := t.TempDir()
	if err := syscall.Mount("tmpfs", dir, "tmpfs", 0, "size=256k"); err != nil {
		t.Skipf("cannot mount a small filesystem: %v", err)
	}
	t.Cleanup(func() { require.NoError(t, syscall.Unmount(dir, syscall.MNT_DETACH)) })
	s := open(t, withBucket(t, natstest.Start(t, 1), 0), Options{CacheDir: dir})
	data := noise(1, 2<<20)
	requireBlob(t, s, importBytes(t, s, data), data)
}

func TestConcurrentReadsFetchOnce(t *testing.T) {
	js := withBucket(t, natstest.Start(t, 1), 0)
	blob := importBytes(t, open(t, js, Options{}), noise(1, 20*frameBytes))
	s := open(t, js, Options{CacheDir: t.TempDir()})
	var group errgroup.Group
	for range 10 {
		group.Go(func() error {
			_, err := readAll(t, s, blob)
			return err
		})
	}
	require.NoError(t, group.Wait())
	require.Less(t, s.Stats().FetchedBytes, int64(21*frameBytes))
}

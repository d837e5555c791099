package test

import (
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/events"
	"github.com/sandstate/sandstate/internal/sandbox"
	"github.com/sandstate/sandstate/schemas"
)

func (w *world) collect() schemas.Collection {
	w.t.Helper()
	result, err := w.client.Collect(w.ctx, schemas.CollectRequest{})
	require.NoError(w.t, err)
	return result
}

func (b *box) state() sandbox.State {
	b.w.t.Helper()
	v, err := events.NewLog(b.w.js, sandbox.Apply).Load(b.w.ctx, b.address)
	require.NoError(b.w.t, err)
	return v.State
}

func (b *box) usage() schemas.Usage {
	b.w.t.Helper()
	list, err := b.w.client.Usage(b.w.ctx)
	require.NoError(b.w.t, err)
	for _, u := range list {
		if u.Name == b.address.Name {
			return u
		}
	}
	b.w.t.Fatal("usage does not list it")
	return schemas.Usage{}
}

func (h *host) cachedBytes() (total int64) {
	require.NoError(h.t, filepath.WalkDir(filepath.Join(h.dir, "cache"), func(_ string, entry fs.DirEntry, _ error) error {
		if info, err := entry.Info(); err == nil && info.Mode().IsRegular() {
			total += info.Size()
		}
		return nil
	}))
	return total
}

func TestPausedSandboxOutlastsEveryRetentionPeriod(t *testing.T) {
	skipIfShort(t)
	eachSize(t, func(t *testing.T, w *world) {
		a := w.host("a", "--gc-interval", "500ms")
		b := w.create("web", schemas.CreateRequest{Env: map[string]string{"TOKEN": "kept"}})
		b.startCounter()
		sum := b.sh(step + " >&2; " + fill + "; " + checksum + "; echo 3 >/proc/sys/vm/drop_caches")
		b.checkpoint("early")
		const steps = 3 * sandbox.KeepNewest
		for range steps - 1 { // while layers are merged and collected
			b.sh(step)
		}
		require.Len(t, b.checkpoints(), 1+sandbox.KeepNewest)
		b.pause()

		// An abandoned fork leaves a pin, whose grace runs out.
		a.dieAt("fork-started")
		b.publish(schemas.VerbFork, `{"names":["never"]}`, "abandoned")
		a.wait()
		a.destroy()
		keeper := w.host("keeper", "--gc-interval", "500ms", "--gc-grace", "500ms")
		require.Equal(t, schemas.ReasonExpired, b.awaitEvent(schemas.EventUnpinned, 1).Reason)
		requireCode(t, schemas.CodeInterrupted, failure(t, b.request(schemas.VerbFork, `{"names":["never"]}`, schemas.HeaderIdempotencyKey, "abandoned")))
		w.collect()
		left := w.collect()
		require.Zero(t, left.FreedObjects+left.SparedObjects)
		w.ageOut()
		keeper.destroy()

		w.host("empty")
		b.requireSteps(steps)
		require.Equal(t, sum+"\nkept", b.sh(checksum+"; echo $TOKEN"))
		b.rollback("early", "")
		b.requireSteps(1)
	})
}

// ageOut empties every stream whose messages have a limit on their age, and checks
// that none of those holds the log or the objects.
func (w *world) ageOut() {
	var limited []string
	list := w.js.ListStreams(w.ctx)
	for info := range list.Info() {
		if info.Config.MaxAge > 0 {
			limited = append(limited, info.Config.Name)
		}
	}
	require.NoError(w.t, list.Err())
	require.Contains(w.t, limited, schemas.FeedStream)
	for _, name := range limited {
		require.False(w.t, name == schemas.LogStream || strings.HasPrefix(name, "OBJ_"), name)
		stream, err := w.js.Stream(w.ctx, name)
		require.NoError(w.t, err)
		require.NoError(w.t, stream.Purge(w.ctx))
	}
}

func TestOnlyTheImagesRemain(t *testing.T) {
	skipIfShort(t)
	eachSize(t, func(t *testing.T, w *world) {
		images := w.storedBytes(blobStream)
		a := w.host("a")
		w.volume("data")
		b := w.create("web", schemas.CreateRequest{Volumes: mounted("data"), Env: map[string]string{"K": "v"}})
		b.detach(shell("sleep 1000"))
		b.sh(fill + "; cp data /data")
		b.checkpoint("one")
		child := b.fork(schemas.ForkRequest{Names: []string{"child"}})[0]
		_, err := w.client.Image("mine").Commit(w.ctx, schemas.CommitRequest{Sandbox: "child"})
		require.NoError(t, err)
		b.pause()
		b.rollback("one", "")

		parents, childs := b.usage(), child.usage()
		require.Greater(t, parents.StoredBytes, schemas.Size(16_000_000))
		require.Less(t, childs.StoredBytes, schemas.Size(4*mib))
		require.Greater(t, childs.SharedBytes, parents.SharedBytes+16_000_000)
		ran := b.awaitEvent(schemas.EventPaused, 1).Time.Sub(b.awaitEvent(schemas.EventStarted, 1).Time)
		require.InDelta(t, ran.Seconds(), parents.RunningSeconds, 1e-6)
		require.Positive(t, parents.PausedSeconds)

		// The host dies with a snapshot uploaded that no event will name.
		r := &relay{w: w, host: a}
		r.abandon("uploaded", child, schemas.VerbExec, fmt.Sprintf(`{"argv":["sh","-c",%q]}`, fill))
		child.sh("echo 3 >/proc/sys/vm/drop_caches; " + checksum)
		for _, args := range []string{"rm web child", "volume rm data child-data", "image rm mine"} {
			w.must(strings.Fields(args)...)
		}
		before, cached := w.storedBytes(blobStream), r.host.cachedBytes()
		planned, err := w.client.Collect(w.ctx, schemas.CollectRequest{DryRun: true})
		require.NoError(t, err)
		require.Equal(t, before, w.storedBytes(blobStream))
		planned.DryRun = false
		require.Equal(t, planned, w.collect())
		require.Equal(t, images, w.storedBytes(blobStream))
		require.Less(t, r.host.cachedBytes(), cached-8_000_000, "the host's copies are erased too")
		require.Zero(t, b.usage().StoredBytes)
		w.create("web", schemas.CreateRequest{}).sh("true")
	})
}

func TestSpaceFreedInTheGuestIsFreedInTheStore(t *testing.T) {
	skipIfShort(t)
	w := newWorld(t, 1)
	w.host("a", "--checkpoint-interval", "500ms")
	b := w.create("web", schemas.CreateRequest{})
	b.sh("echo kept >notes")
	empty := w.storedBytes(blobStream)
	const size = 64 * mib // on the disk, and again in the guest's cache of it
	b.sh("head -c 1048576 /dev/urandom >part; for i in $(seq 64); do cat part; done >data")
	require.Greater(t, w.storedBytes(blobStream), empty+size)
	b.sh("rm data")
	await(t, "the store to shrink", func() bool { return w.collect().KeptBytes < schemas.Size(empty+size/4) })
	require.Less(t, w.storedBytes(blobStream), empty+size/2)
	require.Equal(t, "kept", b.sh("echo 3 >/proc/sys/vm/drop_caches; cat notes"))
}

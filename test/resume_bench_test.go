package test

import (
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/schemas"
)

const (
	greeting = "hello"
	// wakes is how often a resume is timed.
	wakes = 21
)

// resumable takes no checkpoint for a command, which leaves that out of a resume's time.
var resumable = schemas.CreateRequest{Image: "base", Memory: 512 * mib, Disk: 10 << 30, Durability: schemas.DurabilityInterval}

func (b *box) greet() { require.Equal(b.w.t, greeting, b.sh("echo "+greeting)) }

// paused makes a sandbox that has answered a command, and holds so many bytes that do not compress.
func (w *world) paused(name string, data int64) *box {
	b := w.create(name, resumable)
	if data > 0 {
		_, err := b.WriteFile(w.ctx, "data", noise(data), 0)
		require.NoError(w.t, err)
	}
	b.greet()
	b.pause()
	w.nameVMM()
	return b
}

func noise(size int64) io.Reader { return io.LimitReader(rand.NewChaCha8([32]byte{}), size) }

func BenchmarkTargetFrozen(b *testing.B) {
	w := newWorld(b, 1)
	w.benchHost("a")
	box := w.paused("web", 0)
	vm := box.bare().prepare()
	vm.load()
	defer vm.close()
	vm.resume()
	var ours, base samples
	for range 100 {
		vm.save()
		base.time(vm.resume)
		ours.time(box.greet)
		box.pause()
	}
	row(b, "resume_still_frozen", ours, base, 1.5)
}

func BenchmarkTargetCached(b *testing.B) {
	w := newWorld(b, 1)
	a := w.host("a", "--lease", "10s", "--keep-frozen", "1ms")
	idle := func() { await(b, "the VM to go", func() bool { return len(a.vmms()) == 0 && a.overlays() == 0 }) }
	box := w.paused("web", 0)
	bare := box.bare()
	_, err := w.client.Image("ready").Commit(w.ctx, schemas.CommitRequest{Sandbox: "web"})
	require.NoError(b, err)
	fromImage := resumable
	fromImage.Image = "ready"
	var resumed, created, base samples
	for range wakes {
		idle()
		bare.restore(&base)
		resumed.time(box.greet)
		box.pause()
		idle()
		created.time(func() { w.create("new", fromImage).greet() })
		w.box("new").remove()
	}
	row(b, "resume_from_the_cache", resumed, base, 1.2)
	row(b, "create_from_an_image", created, base, 1.3)
}

// elsewhere gives each resume a host that has never run.
type elsewhere struct {
	*host
	count int
}

func (e *elsewhere) resume(b *box, took *samples) {
	e.signal(syscall.SIGTERM) // killed ones would pile up, since no host lasts long enough to find them dead
	require.Zero(e.t, e.wait())
	require.NoError(e.t, os.RemoveAll(e.dir))
	e.count++
	e.host = b.w.benchHost(fmt.Sprint("h", e.count))
	took.time(b.greet)
	b.pause()
}

func BenchmarkTargetElsewhere(b *testing.B) {
	w := newWorld(b, 1)
	bucket := w.libraryBucket()
	hosts := &elsewhere{host: w.benchHost("a")}
	small, large := w.paused("small", 100*mib), w.paused("large", 1024*mib)
	bare := small.bare()
	_, err := bucket.Put(w.ctx, jetstream.ObjectMeta{Name: "state"}, w.pace(noise(1024*mib)))
	require.NoError(b, err)
	var ours, more, base, download samples
	for round := range wakes {
		bare.restore(&base)
		hosts.resume(small, &ours)
		hosts.resume(large, &more)
		if path := filepath.Join(b.TempDir(), "state"); round%4 == 0 {
			download.time(func() { require.NoError(b, bucket.GetFile(w.ctx, "state", path)) })
			require.NoError(b, os.Remove(path))
			download[len(download)-1] += base[round]
		}
	}
	row(b, "resume_on_an_empty_host", ours, base, 1.5)
	row(b, "the_same_with_ten_times_the_data", more, ours, 1.2)
	row(b, "the_same_against_a_download", more, download, 0.1)
}

func BenchmarkTargetHistory(b *testing.B) {
	w := newWorld(b, 1)
	hosts := &elsewhere{host: w.benchHost("a")}
	var boxes [2]*box
	for i, events := range []uint64{10, 10_000} {
		boxes[i] = w.create(fmt.Sprint("web", i), resumable)
		for range events/2 - 1 {
			boxes[i].greet()
		}
		require.GreaterOrEqual(b, boxes[i].pause().Sequence, events)
	}
	var took [2]samples
	for round := range 2 * wakes {
		hosts.resume(boxes[round%2], &took[round%2])
	}
	row(b, "restore_after_10000_events", took[1], took[0], 1.2)
}

// BenchmarkTargetMemory reports MiB. A sample is how much the agent's live heap and
// stacks grow with 8 more sandboxes, for each. Its baseline is the target itself.
func BenchmarkTargetMemory(b *testing.B) {
	const more = 8
	w := newWorld(b, 1)
	w.env = []string{"GODEBUG=gctrace=1"}
	a := w.meteredHost("a")
	parent := w.create("web", schemas.CreateRequest{Image: "base"})
	held := func() float64 { return a.liveHeap(w) + a.metric("go_memstats_stack_sys_bytes")/mib }
	var each samples
	before := 0.0
	for round := range 4 {
		for i := range more {
			parent.fork(schemas.ForkRequest{Names: []string{fmt.Sprint("web", round*more+i)}})[0].sh("echo work >notes")
		}
		now := held()
		if round > 0 { // the first fills the caches
			each = append(each, (now-before)/more)
		}
		before = now
	}
	require.Len(b, a.vmms(), 4*more+1)
	fmt.Printf("With %d sandboxes the agent has %.0f MiB resident.\n", 4*more+1, residentMemory(b, a.cmd.Process.Pid))
	row(b, "agent_MiB_for_each_sandbox", each, samples{10}, 1)
}

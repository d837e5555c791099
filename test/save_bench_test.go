package test

import (
	"bytes"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/internal/natstest"
	"github.com/sandstate/sandstate/schemas"
)

type meteredHost struct {
	*host
	port string
}

func (w *world) meteredHost(name string) meteredHost {
	port := fmt.Sprint(natstest.Port(w.t))
	return meteredHost{w.host(name, "--lease", "10s", "--memory", "16g", "--http", port), port}
}

func (h meteredHost) metric(name string) float64 {
	reply, err := http.Get("http://127.0.0.1:" + h.port + "/metrics")
	require.NoError(h.t, err)
	defer reply.Body.Close()
	found := regexp.MustCompile(`(?m)^` + name + ` (.*)$`).FindSubmatch(sure(io.ReadAll(reply.Body)))
	require.NotNil(h.t, found, name)
	return sure(strconv.ParseFloat(string(found[1]), 64))
}

func BenchmarkTargetStep(b *testing.B) {
	w := newWorld(b, 1)
	a := w.meteredHost("a")
	interval := w.paused("interval", 0)
	vm := interval.bare().prepare()
	vm.load()
	defer vm.close()
	vm.resume()
	req := resumable
	req.Durability = schemas.DurabilityStep
	durable := w.create("durable", req)
	req.Memory *= 10
	large := w.create("large", req)
	const step, frozenSum = "echo step >>notes", "sandstate_snapshot_frozen_seconds_sum"
	interval.sh(step)
	var ours, base, more, stored, frozen, saving samples
	for range 100 {
		base.time(func() { interval.sh(step) })
		size, seconds := w.allBytes(), a.metric(frozenSum)
		ours.time(func() { durable.sh(step) })
		stored, frozen = append(stored, (w.allBytes()-size)/1024), append(frozen, (a.metric(frozenSum)-seconds)*1000)
		more.time(func() { large.sh(step) })
		vm.sh(step)
		saving.time(func() {
			vm.save()
			require.NoError(b, vm.Thaw(w.ctx))
		})
	}
	row(b, "a_durable_step", ours, base, 3)
	row(b, "KiB_that_it_stores", stored, samples{256}, 1)
	row(b, "the_same_with_ten_times_the_RAM", more, ours, 1.2)
	row(b, "time_frozen_for_it", frozen, saving, 1.5)
}

func (w *world) libraryBucket() jetstream.ObjectStore {
	return sure(w.js.CreateObjectStore(w.ctx, jetstream.ObjectStoreConfig{Bucket: "baseline"}))
}

// paced keeps the library's Put within 256 chunks of its acks. Left alone it floods a
// server that syncs, and a Put of 1 GiB fails.
type paced struct {
	io.Reader
	w    *world
	acks uint64 // the connection's count of messages, once all that was read is acknowledged
}

func (w *world) pace(r io.Reader) io.Reader { return &paced{r, w, w.js.Conn().Stats().InMsgs} }

func (p *paced) Read(chunk []byte) (int, error) {
	for p.w.js.Conn().Stats().InMsgs+256 < p.acks && p.w.ctx.Err() == nil {
		time.Sleep(time.Millisecond)
	}
	p.acks++
	return p.Reader.Read(chunk)
}

// BenchmarkTargetPause changes 1 GiB of a guest's memory. The bytes repeat every 16 MiB,
// which neither side makes use of.
func BenchmarkTargetPause(b *testing.B) {
	w := newWorld(b, 1)
	bucket := w.libraryBucket()
	w.benchHost("a")
	req := resumable
	req.Memory = 1536 * mib
	box := w.create("web", req)
	box.sh("mkdir /ram; mount -t tmpfs -o size=1100m ram /ram")
	var ours, base samples
	for round := range 5 {
		box.sh("cd /ram; rm -f data; head -c 16M /dev/urandom >seed")
		var seed bytes.Buffer
		_, err := box.ReadFile(w.ctx, "/ram/seed", &seed)
		require.NoError(b, err)
		box.sh("cd /ram; for i in $(seq 63); do cat seed; done >data")
		before := w.allBytes()
		ours.time(func() { box.pause() })
		require.Greater(b, w.allBytes()-before, 1020.0*mib)
		var copies []io.Reader
		for range 64 {
			copies = append(copies, bytes.NewReader(seed.Bytes()))
		}
		base.time(func() {
			_, err := bucket.Put(w.ctx, jetstream.ObjectMeta{Name: fmt.Sprint(round)}, w.pace(io.MultiReader(copies...)))
			require.NoError(b, err)
		})
		require.NoError(b, bucket.Delete(w.ctx, fmt.Sprint(round)))
	}
	row(b, "pause_with_1_GiB_changed", ours, base, 1)
}

// BenchmarkTargetRestic changes 160 scattered runs of 64 KiB in a file of 1 GiB, and then 10 of
// 1,024 files of 1 MiB. Writing them is timed on neither side.
func BenchmarkTargetRestic(b *testing.B) {
	if _, err := exec.LookPath("restic"); err != nil {
		b.Skip("restic is not installed")
	}
	w := newWorld(b, 1)
	w.benchHost("a")
	box, dir, repository := w.paused("web", 1024*mib), b.TempDir(), b.TempDir()
	here := func(script string) {
		cmd := exec.Command("sh", "-ec", script)
		cmd.Dir, cmd.Env = dir, append(os.Environ(), "RESTIC_PASSWORD=bench", "RESTIC_REPOSITORY="+repository, "RESTIC_CACHE_DIR="+filepath.Join(repository, "cache"))
		out, err := cmd.CombinedOutput()
		require.NoError(b, err, "%s", out)
	}
	file := sure(os.Create(filepath.Join(dir, "data")))
	sure(io.Copy(file, noise(1024*mib)))
	require.NoError(b, file.Close())
	here("restic init")
	random, checkpoints := rand.New(rand.NewPCG(1, 1)), 0
	for _, c := range []struct {
		name, prepare, change string
		places, changed       int
	}{
		{"one_file", ":", "dd if=/dev/urandom of=data bs=64k seek=%d count=1 iflag=fullblock conv=notrunc status=none\n", 16 << 10, 160},
		{"1024_files", "split -b 1M -d -a 4 data; rm data", "head -c 1M /dev/urandom >x%04d\n", 1024, 10},
	} {
		var ours, base samples
		change := c.prepare
		for range 1 + 5 {
			here(change + "\nsync")
			box.sh(change)
			checkpoints++
			ours.time(func() {
				_, err := box.Checkpoint(w.ctx, schemas.CheckpointRequest{Name: fmt.Sprint("c", checkpoints)})
				require.NoError(b, err)
			})
			base.time(func() { here("restic backup .") })
			change = ""
			for _, place := range random.Perm(c.places)[:c.changed] {
				change += fmt.Sprintf(c.change, place)
			}
		}
		row(b, "checkpoint_1%_of_"+c.name, ours[1:], base[1:], 0.05)
	}
}

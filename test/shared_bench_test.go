package test

import (
	"bytes"
	"fmt"
	"io"
	"math/rand/v2"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/internal/protocol"
	"github.com/sandstate/sandstate/schemas"
)

func microseconds(b *testing.B, do func() error) float64 {
	began := time.Now()
	require.NoError(b, do())
	return float64(time.Since(began).Microseconds())
}

// BenchmarkStoreWrite writes 3,000 keys of 200 bytes one after another, by turns to a plain KV
// bucket and to a store. With two hosts, half of the store's commands take one more hop.
func BenchmarkStoreWrite(b *testing.B) {
	w := newWorld(b, 1)
	w.benchHost("a")
	w.benchHost("b")
	kv, err := w.js.CreateKeyValue(w.ctx, jetstream.KeyValueConfig{Bucket: "plain"})
	require.NoError(b, err)
	var plain, ours []float64
	for i := range 3000 {
		key, value := fmt.Sprint("key-", i), randomBytes(byte(i), 200)
		plain = append(plain, microseconds(b, func() error { return failureOf(kv.Put(w.ctx, key, value)) }))
		ours = append(ours, microseconds(b, func() error {
			return failureOf(w.client.Store("notes").Put(w.ctx, schemas.StorePutRequest{Key: key, ValueBase64: value}))
		}))
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(median(plain), "kv-µs")
	b.ReportMetric(median(ours), "store-µs")
	b.ReportMetric(median(ours)/median(plain), "ratio")
	b.ReportMetric(float64(w.storedBytes(schemas.LogStream))/3000, "log-B/write")
}

// benchEntries fills a small and a large aggregate with write, and then times each operation
// on both by turns, at random entries. "first" is a read by a new host with an empty cache.
func benchEntries(b *testing.B, w *world, operations map[string]func(name, entry string) error) {
	h, sizes, random := w.benchHost("a"), [2]int{10_000, 100_000}, rand.New(rand.NewPCG(1, 1))
	names := [2]string{"small", "large"}
	entry := func(n int) string { return fmt.Sprintf("%08x", uint32(n)*2654435761) }
	for i, size := range sizes {
		require.NoError(b, failureOf(w.client.Drive(names[i]).Create(w.ctx)))
		for n := range size {
			require.NoError(b, operations["write"](names[i], entry(n)))
		}
	}
	measure := func(what, operation string, rounds int, prepare func()) {
		var took [2][]float64
		for round := range 2 * rounds {
			i := round % 2
			prepare()
			took[i] = append(took[i], microseconds(b, func() error { return operations[operation](names[i], entry(random.IntN(sizes[i]))) }))
		}
		report(b, what+"-µs", median(took[0]), median(took[1]))
	}
	for operation := range operations {
		measure(operation, operation, 1000, func() {})
	}
	measure("first", "read", rounds, func() {
		h.signal(syscall.SIGTERM)
		h.wait()
		h = w.benchHost("a")
	})
}

// BenchmarkStoreSize has keys with 100 bytes. A listing is a page of 100.
func BenchmarkStoreSize(b *testing.B) {
	w := newWorld(b, 1)
	benchEntries(b, w, map[string]func(name, entry string) error{
		"write": func(name, key string) error {
			return failureOf(w.client.Store(name).Put(w.ctx, schemas.StorePutRequest{Key: key, ValueBase64: randomBytes(key[7], 100)}))
		},
		"read": func(name, key string) error {
			return failureOf(w.client.Store(name).Get(w.ctx, schemas.StoreGetRequest{Key: key}))
		},
		"list": func(name, key string) error {
			decode[schemas.StoreEntries](b, w.request("sandstate.cmd.default.store."+name+".keys", `{"limit":100,"after":"`+key+`"}`))
			return nil
		},
	})
}

// BenchmarkDriveSize has files of 100 bytes, all in one folder.
func BenchmarkDriveSize(b *testing.B) {
	w := newWorld(b, 1)
	benchEntries(b, w, map[string]func(name, entry string) error{
		"write": func(name, file string) error {
			return failureOf(w.client.Drive(name).WriteFile(w.ctx, file, bytes.NewReader(randomBytes(file[7], 100)), 0))
		},
		"read": func(name, file string) error {
			return failureOf(w.client.Drive(name).ReadFile(w.ctx, file, io.Discard))
		},
		"list": func(name, file string) error {
			decode[schemas.FileList](b, w.request("sandstate.cmd.default.drive."+name+".readdir", `{"path":"/","limit":100,"after":"`+protocol.AfterName(file)+`"}`))
			return nil
		},
	})
}

// BenchmarkDriveRead has a guest read 64 MiB that do not compress from a volume and from a
// drive by turns: from its host's cache, after it has dropped its own, and then from that.
func BenchmarkDriveRead(b *testing.B) {
	const size = 64
	w := newWorld(b, 1)
	w.benchHost("a")
	d := w.drive()
	w.must("volume", "create", "data")
	require.NoError(b, failureOf(d.WriteFile(w.ctx, "file", noise(size*mib), 0)))
	guest := d.mount("web", schemas.CreateRequest{
		Image: "base", Memory: 1 << 30, Durability: schemas.DurabilityInterval, Volumes: []schemas.Mount{{Volume: "data", Path: "/data"}},
	})
	guest.sh("cp /shared/file /data/file")
	require.NoError(b, failureOf(guest.Stop(w.ctx)))
	guest.sh("true")
	sent := w.sentByNATS()
	rates := strings.Fields(guest.sh(fmt.Sprintf(`python3 -c "
import os, time
buffer = bytearray(1 << 20)
for _ in range(%d):
    for path in '/data/file', '/shared/file':
        for cached in False, True:
            began = time.monotonic()
            with open(path, 'rb', 0) as f:
                while f.readinto(buffer): pass
                print(%d / (time.monotonic() - began))
                if cached: os.posix_fadvise(f.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)"`, rounds, size)))
	var each [4][]float64
	for i, text := range rates {
		rate, err := strconv.ParseFloat(text, 64)
		require.NoError(b, err)
		each[i%4] = append(each[i%4], rate)
	}
	b.ReportMetric(0, "ns/op")
	for i, cache := range []string{"host", "guest"} {
		b.ReportMetric(median(each[i]), cache+"-volume-MiB/s")
		b.ReportMetric(median(each[2+i]), cache+"-drive-MiB/s")
		b.ReportMetric(median(each[2+i])/median(each[i]), cache+"-ratio")
	}
	sent = (w.sentByNATS() - sent) / mib
	b.ReportMetric(sent, "from-NATS-MiB")
	require.Less(b, sent, size/4.0, "repeated reads transfer no contents")
}

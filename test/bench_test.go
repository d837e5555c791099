package test

import (
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/schemas"
)

// Each benchmark does a job at its usual size and at about ten times that, in
// one run, and reports both and their ratio. `make bench` runs each once.

const mib = 1 << 20

func report(b *testing.B, what string, small, large float64) {
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(small, "small-"+what)
	b.ReportMetric(large, "large-"+what)
	b.ReportMetric(large/small, "ratio-"+what)
}

func median(values []float64) float64 {
	return slices.Sorted(slices.Values(values))[len(values)/2]
}

func since(began time.Time) float64 { return float64(time.Since(began).Milliseconds()) }

// benchHost has the default lease, since the benchmarks saturate the machine.
func (w *world) benchHost(name string) *host { return w.host(name, "--lease", "10s") }

func (w *world) allBytes() float64 {
	return float64(w.storedBytes(blobStream) + w.storedBytes(schemas.LogStream))
}

// steps runs n trivial durable steps, and returns what each stored and took.
func (b *box) steps(n int) (stored, took []float64) {
	size := b.w.allBytes
	for i := range n {
		before, began := size(), time.Now()
		b.sh(fmt.Sprintf("echo %d >>notes", i))
		took = append(took, since(began))
		stored = append(stored, (size()-before)/1024)
	}
	return stored, took
}

// BenchmarkStep compares a guest of 512 MiB and a 2 GiB disk with one of 8 GiB
// and a 100 GiB disk.
func BenchmarkStep(b *testing.B) {
	w := newWorld(b, 1)
	w.host("a", "--memory", "8g")
	var typical, most, took [2]float64
	for i, req := range []schemas.CreateRequest{{Memory: 512 * mib, Disk: 2 << 30}, {Memory: 8 << 30, Disk: 100 << 30}} {
		req.Image = "base"
		box := w.create("web", req)
		stored, times := box.steps(30)
		typical[i], most[i], took[i] = median(stored), slices.Max(stored), median(times)
		box.remove()
	}
	report(b, "median-KiB", typical[0], typical[1])
	report(b, "max-KiB", most[0], most[1])
	report(b, "ms", took[0], took[1])
	require.LessOrEqual(b, max(most[0], most[1]), 1024.0, "a trivial step stores at most 1 MiB")
}

// BenchmarkData writes 100 MiB and 1 GiB that do not compress into a sandbox,
// restores it on a new host, and reads them back from there.
func BenchmarkData(b *testing.B) {
	var in, out, read, restore, took [2]float64
	for i, size := range []int64{100 * mib, 1024 * mib} {
		w := newWorld(b, 1)
		a := w.benchHost("a")
		box := w.create("web", schemas.CreateRequest{Image: "base", Memory: 1 << 30, Disk: 10 << 30})
		began := time.Now()
		_, err := box.WriteFile(w.ctx, "data", noise(size), 0)
		require.NoError(b, err)
		took[i] = since(began) / 1000
		box.pause()
		in[i] = a.peakMemory()
		a.destroy()

		fresh := w.benchHost("b")
		before := w.sentByNATS()
		began = time.Now()
		box.sh("true")
		restore[i], read[i] = since(began), (w.sentByNATS()-before)/mib

		info, err := box.ReadFile(w.ctx, "data", &matcher{b, rand.NewChaCha8([32]byte{})})
		require.NoError(b, err)
		require.Equal(b, size, info.Size)
		out[i] = fresh.peakMemory()
		fresh.destroy()
		w.killNATS()
	}
	report(b, "write-s", took[0], took[1])
	report(b, "write-agent-MiB", in[0], in[1])
	report(b, "read-agent-MiB", out[0], out[1])
	report(b, "restore-MiB", read[0], read[1])
	report(b, "restore-ms", restore[0], restore[1])
	require.LessOrEqual(b, read[1], 64.0, "a restore reads at most 64 MiB")
	require.Less(b, max(in[1], out[1]), 300.0, "an agent stays under 300 MiB")
}

// rounds is how often a benchmark takes each of two times, in turn, for a median.
const rounds = 7

// BenchmarkHistory restores on an empty host after 10 steps and after 1,000. Its
// stored bytes are the most that the long-lived sandbox had after a collection,
// in its steps 501 to 750 and in the 250 that follow.
func BenchmarkHistory(b *testing.B) {
	w := newWorld(b, 1)
	h := w.benchHost("h")
	var boxes [2]*box
	var stored, logged [2]float64
	for i, n := range []int{10, 1000} {
		boxes[i] = w.create(fmt.Sprint("web", i), schemas.CreateRequest{Image: "base", Memory: 1 << 30})
		for done := 10; done <= n; done += 10 {
			boxes[i].steps(10)
			if quarter := (done - 501) / 250; done > 500 {
				stored[quarter] = max(stored[quarter], float64(w.collect().KeptBytes))
				logged[quarter] = float64(w.storedBytes(schemas.LogStream)) / mib
			}
		}
		boxes[i].pause()
	}
	for i, box := range boxes {
		b.Logf("sandbox %d stores %v in %d layers", i, box.usage().StoredBytes, len(box.manifest().Layers(true)))
	}
	others := float64(w.collect().KeptBytes - boxes[1].usage().StoredBytes)
	var read, restore, step [2][]float64
	for round := range 2 * rounds {
		i := round % 2
		h.destroy()
		h = w.benchHost(fmt.Sprint("h", round))
		before, began := w.sentByNATS(), time.Now()
		boxes[i].sh("true")
		restore[i], read[i] = append(restore[i], since(began)), append(read[i], (w.sentByNATS()-before)/mib)
		_, times := boxes[i].steps(1)
		step[i] = append(step[i], times...)
		boxes[i].pause()
	}
	report(b, "step-ms", median(step[0]), median(step[1]))
	report(b, "restore-MiB", median(read[0]), median(read[1]))
	report(b, "restore-ms", median(restore[0]), median(restore[1]))
	report(b, "stored-MiB", (stored[0]-others)/mib, (stored[1]-others)/mib)
	report(b, "log-MiB", logged[0], logged[1])
	require.Less(b, stored[1]-others, 1.25*(stored[0]-others), "the stored bytes have levelled off")
}

// BenchmarkFork forks running sandboxes that hold 100 MiB and 1 GiB of data, which
// does not compress. The bytes include the parent's checkpoint and both logs.
func BenchmarkFork(b *testing.B) {
	w := newWorld(b, 1)
	w.benchHost("a")
	var parents [2]*box
	for i, size := range []int64{100 * mib, 1024 * mib} {
		parents[i] = w.create(fmt.Sprint("web", i), schemas.CreateRequest{Image: "base", Memory: 1 << 30, Disk: 10 << 30})
		_, err := parents[i].WriteFile(w.ctx, "data", noise(size), 0)
		require.NoError(b, err)
	}
	var stored, took [2][]float64
	for round := range 2 * rounds {
		i := round % 2
		before, began := w.allBytes(), time.Now()
		child := parents[i].fork(schemas.ForkRequest{Names: []string{"child"}})[0]
		took[i], stored[i] = append(took[i], since(began)), append(stored[i], (w.allBytes()-before)/1024)
		child.remove()
	}
	b.Logf("KiB stored by each fork: %.0f", stored)
	report(b, "ms", median(took[0]), median(took[1]))
	report(b, "median-KiB", median(stored[0]), median(stored[1]))
	report(b, "max-KiB", slices.Max(stored[0]), slices.Max(stored[1]))
	require.LessOrEqual(b, slices.Max(slices.Concat(stored[:]...)), 1024.0, "a fork stores at most 1 MiB")
}

// matcher checks what is written to it against a reader.
type matcher struct {
	b    *testing.B
	want io.Reader
}

func (m *matcher) Write(p []byte) (int, error) {
	want := make([]byte, len(p))
	n, err := io.ReadFull(m.want, want)
	require.True(m.b, slices.Equal(want, p), "the data came back changed")
	return n, err
}

// sentByNATS counts the bytes that the server has sent to all its clients.
func (w *world) sentByNATS() float64 {
	reply, err := http.Get(fmt.Sprintf("http://127.0.0.1:%d/connz", w.monitor))
	require.NoError(w.t, err)
	defer reply.Body.Close()
	var stats struct {
		Connections []struct {
			OutBytes float64 `json:"out_bytes"`
		} `json:"connections"`
	}
	require.NoError(w.t, json.NewDecoder(reply.Body).Decode(&stats))
	total := 0.0
	for _, c := range stats.Connections {
		total += c.OutBytes
	}
	return total
}

// peakMemory is the most that the process has had resident, in MiB.
func (d *daemon) peakMemory() float64 { return memoryOf(d.t, d.cmd.Process.Pid, "VmHWM") }

// memoryOf reads a field of a process's status, in MiB.
func memoryOf(t testing.TB, pid int, field string) float64 {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	require.NoError(t, err)
	kib, err := strconv.ParseFloat(strings.Fields(regexp.MustCompile(field + `:.*`).FindString(string(status)))[1], 64)
	require.NoError(t, err)
	return kib / 1024
}

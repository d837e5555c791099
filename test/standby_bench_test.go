package test

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/client"
	"github.com/sandstate/sandstate/events"
	"github.com/sandstate/sandstate/internal/sandbox"
	"github.com/sandstate/sandstate/schemas"
)

// BenchmarkStandby pauses 4 sandboxes and then 40, each after a command, and
// looks at their host once it has released their VMs.
func BenchmarkStandby(b *testing.B) {
	w := newWorld(b, 1)
	w.env = []string{"GODEBUG=gctrace=1"}
	a := w.host("a", "--lease", "10s", "--keep-frozen", "1s")
	parent := w.create("web", schemas.CreateRequest{})
	running := residentMemory(b, a.vmms()[0])
	parent.pause()
	var memory, heap, descriptors [2]float64
	made := 0
	for i, n := range []int{4, 40} {
		for ; made < n; made++ {
			child := parent.fork(schemas.ForkRequest{Names: []string{fmt.Sprint("web", made)}})[0]
			child.sh("echo work >notes")
			child.pause()
		}
		await(b, "the host to keep no VMM and no guest's pages", func() bool { return len(a.vmms()) == 0 && a.overlays() == 0 })
		open, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", a.cmd.Process.Pid))
		require.NoError(b, err)
		memory[i], descriptors[i] = residentMemory(b, a.cmd.Process.Pid), float64(len(open))
		heap[i] = a.liveHeap(w)
	}
	hosts, err := w.client.Hosts(w.ctx)
	require.NoError(b, err)
	require.Zero(b, hosts[0].MemoryUsed)
	b.ReportMetric(running, "one-running-VMM-MiB")
	b.ReportMetric(float64(len(a.vmms())), "VMMs")
	report(b, "agent-MiB", memory[0], memory[1])
	report(b, "agent-live-heap-MiB", heap[0], heap[1])
	report(b, "agent-descriptors", descriptors[0], descriptors[1])
}

func residentMemory(t testing.TB, pid int) float64 { return memoryOf(t, pid, "VmRSS") }

// liveHeap has the agent make garbage until Go has collected thrice, which empties its
// pools too, and returns the MiB that were left.
func (h *host) liveHeap(w *world) float64 {
	cycles := func() [][]string {
		return regexp.MustCompile(`\d+->\d+->(\d+) MB`).FindAllStringSubmatch(h.output(), -1)
	}
	want := len(cycles()) + 3
	await(h.t, "Go to collect", func() bool {
		w.request(schemas.ListSubject(schemas.DefaultNamespace, schemas.KindHost), "{"+strings.Repeat(" ", 512<<10)+"}")
		return len(cycles()) >= want
	})
	left, err := strconv.ParseFloat(cycles()[want-1][1], 64)
	require.NoError(h.t, err)
	return left
}

// overlays counts the files in which the host keeps what its guests have written.
func (h *host) overlays() int {
	files, err := os.ReadDir(filepath.Join(h.dir, "overlays"))
	require.NoError(h.t, err)
	return len(files)
}

// BenchmarkList lists 100 paused sandboxes and 1,000, without a projector and
// with one. Each is logged as a fork that has run and paused, and none is booted.
func BenchmarkList(b *testing.B) {
	var clients [2]*client.Client
	var worlds [2]*world
	sizes := [2]int{100, 1000}
	for i, n := range sizes {
		w := newWorld(b, 1)
		w.host("a", "--lease", "10s", "--keep-frozen", "1s")
		model := w.create("model", schemas.CreateRequest{})
		model.pause()
		model.copyPaused(n - 1)
		worlds[i], clients[i] = w, w.client
	}
	for _, mode := range []string{"log", "projected"} {
		var took [2][]float64
		for round := range 2 * 3 * rounds {
			i, began := round%2, time.Now()
			list, err := clients[i].Sandboxes(worlds[i].ctx, nil)
			took[i] = append(took[i], time.Since(began).Seconds()*1000)
			require.NoError(b, err)
			require.Len(b, list, sizes[i])
			require.Equal(b, schemas.StatePaused, list[len(list)-1].State)
		}
		report(b, mode+"-ms", median(took[0]), median(took[1]))
		if mode == "log" {
			for i, w := range worlds {
				w.project(sizes[i])
			}
		}
	}
}

// project starts a projector, and waits until it shows n sandboxes as paused.
func (w *world) project(n int) {
	w.projector()
	await(w.t, "the projector to catch up", func() bool {
		bucket, err := w.js.KeyValue(w.ctx, schemas.SandboxBucket)
		if err != nil {
			return false
		}
		last, err := bucket.Get(w.ctx, fmt.Sprintf("default.web%04d", n-2))
		return err == nil && bytes.Contains(last.Value(), []byte(`"sequence":3`))
	})
}

// copyPaused logs n sandboxes that rest on b's snapshot.
func (b *box) copyPaused(n int) {
	log := events.NewLog(b.w.js, sandbox.Apply)
	model, err := log.Load(b.w.ctx, b.address)
	require.NoError(b.w.t, err)
	for i := range n {
		v := log.Start(b.w.box(fmt.Sprintf("web%04d", i)).address)
		for _, decide := range []func(sandbox.State) sandbox.Change{
			func(s sandbox.State) sandbox.Change {
				return s.Create(uuid.NewString(), model.State.Spec, sandbox.Start{Snapshot: model.State.Snapshot}, "a", "earlier")
			},
			func(s sandbox.State) sandbox.Change { return s.Start(schemas.ReasonRequested, false, nil) },
			func(s sandbox.State) sandbox.Change { return s.Pause(schemas.ReasonIdle, s.Snapshot) },
		} {
			e, err := decide(v.State).Event(sandbox.Cause{})
			require.NoError(b.w.t, err)
			v, err = log.Append(b.w.ctx, v, e)
			require.NoError(b.w.t, err)
		}
	}
}

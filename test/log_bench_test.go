package test

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/google/uuid"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/sandstate/sandstate/events"
	"github.com/sandstate/sandstate/internal/sandbox"
	"github.com/sandstate/sandstate/internal/streams"
	"github.com/sandstate/sandstate/schemas"
)

// scribe logs the life of a sandbox that runs one durable command after another, with no VM.
type scribe struct {
	log   *events.Log[sandbox.State]
	model sandbox.State
	view  events.View[sandbox.State]
}

// scribes returns what makes them, after the model of a real sandbox.
func (w *world) scribes() func(name string) *scribe {
	h := w.benchHost("a")
	box := w.create("model", schemas.CreateRequest{})
	box.pause()
	h.destroy()
	log := events.NewLog(w.js, sandbox.Apply)
	model := sure(log.Load(w.ctx, box.address)).State
	return func(name string) *scribe { return &scribe{log, model, log.Start(w.box(name).address)} }
}

func (s *scribe) write(ctx context.Context, n int) error {
	for range n {
		state, id := s.view.State, strings.Repeat(strings.ReplaceAll(uuid.NewString(), "-", ""), 2)
		cause, snapshot := sandbox.Cause{RequestID: id[:32], Actor: "tester"}, s.model.Snapshot
		var change sandbox.Change
		switch {
		case state.Sequence == 0:
			change = state.Create(uuid.NewString(), s.model.Spec, sandbox.Start{Snapshot: snapshot}, "a", "earlier")
		case state.Sequence == 1:
			change = state.Start(schemas.ReasonRequested, false, nil)
		case len(state.Running) == 0:
			change, cause.Key = sure(state.StartProcess(schemas.ProcessEvent{})), &schemas.Key{Hash: id[:32], Verb: schemas.VerbExec, Record: id}
		default:
			snapshot.Manifest, snapshot.Through = id, state.Sequence
			change = state.FinishProcess(schemas.ProcessEvent{ID: state.Running[0].ID, ExitCode: new(0), Output: id}).SavedBy(&snapshot)
		}
		var err error
		if s.view, err = s.log.Append(ctx, s.view, sure(change.Event(cause))); err != nil {
			return err
		}
	}
	return nil
}

const writers = 64

// byWriters does jobs 0 to n-1, as many at once as there are writers.
func byWriters(t testing.TB, n int, job func(int) error) {
	var g errgroup.Group
	g.SetLimit(writers)
	for i := range n {
		g.Go(func() error { return job(i) })
	}
	require.NoError(t, g.Wait())
}

// BenchmarkTargetAppend has each writer store 50 events in turn, or 50 plain messages of their mean size.
func BenchmarkTargetAppend(b *testing.B) {
	const each = 50
	w := newWorld(b, 1)
	newScribe := w.scribes()
	_, err := w.js.CreateStream(w.ctx, jetstream.StreamConfig{Name: "baseline", Subjects: []string{"baseline.*"}})
	require.NoError(b, err)
	var scribes []*scribe
	for i := range writers {
		scribes = append(scribes, newScribe(fmt.Sprint("web", i)))
	}
	var ours, base samples
	for range 11 {
		before := w.storedBytes(schemas.LogStream)
		ours.time(func() { byWriters(b, writers, func(i int) error { return scribes[i].write(w.ctx, each) }) })
		message := make([]byte, (w.storedBytes(schemas.LogStream)-before)/(writers*each))
		base.time(func() {
			byWriters(b, writers, func(i int) (err error) {
				for n := 0; n < each && err == nil; n++ {
					_, err = w.js.Publish(w.ctx, fmt.Sprint("baseline.", i), message)
				}
				return err
			})
		})
	}
	row(b, "3200_guarded_appends", ours, base, 1/0.7)
}

// BenchmarkTargetRebuild fills KV from a million events: of 10,000 sandboxes, none with enough of
// them to have a fold, and of 100 sandboxes. The baseline is a consumer that only counts them.
func BenchmarkTargetRebuild(b *testing.B) {
	for _, sandboxes := range []int{10_000, 100} {
		w := newWorld(b, 1)
		newScribe := w.scribes()
		w.restartNATS("sync_interval: always", "sync_interval: 2m") // only to load the log
		byWriters(b, sandboxes, func(i int) error { return newScribe(fmt.Sprint("web", i)).write(w.ctx, 1_000_000/sandboxes) })
		w.restartNATS("sync_interval: 2m", "sync_interval: always")
		var ours, base samples
		var peak float64
		for range 3 {
			base.time(w.readLog)
			require.NoError(b, w.js.DeleteKeyValue(w.ctx, schemas.SandboxBucket))
			ours.time(func() { peak = max(peak, w.rebuild()) })
			require.EqualValues(b, sandboxes+1, sure(streams.Leader{JS: w.js, Stream: "KV_" + schemas.SandboxBucket}.Info(w.ctx)).State.Msgs)
		}
		fmt.Printf("With %d sandboxes the rebuild had at most %.0f MiB resident.\n", sandboxes, peak)
		require.Less(b, peak, 300.0)
		row(b, fmt.Sprintf("rebuild_%d_sandboxes", sandboxes), ours, base, 2)
		w.killNATS()
	}
}

// restartNATS changes a piece of the only server's configuration.
func (w *world) restartNATS(old, new string) {
	w.servers[0].signal(syscall.SIGINT)
	w.servers[0].wait()
	w.servers = nil
	require.NoError(w.t, os.WriteFile(w.configs[0], []byte(strings.Replace(string(sure(os.ReadFile(w.configs[0]))), old, new, 1)), 0o600))
	w.startNATS()
}

func (w *world) readLog() {
	stream := sure(w.js.Stream(w.ctx, schemas.LogStream))
	messages := sure(sure(stream.OrderedConsumer(w.ctx, jetstream.OrderedConsumerConfig{})).Messages(jetstream.PullMaxMessages(4096)))
	defer messages.Stop()
	for range stream.CachedInfo().State.Msgs {
		sure(messages.Next())
	}
}

// rebuild returns the most MiB that it had resident.
func (w *world) rebuild() float64 {
	cmd := exec.CommandContext(w.ctx, cli, "projector", "rebuild", "--server", w.url)
	out, err := cmd.CombinedOutput()
	require.NoError(w.t, err, "%s", out)
	return float64(cmd.ProcessState.SysUsage().(*syscall.Rusage).Maxrss) / 1024
}

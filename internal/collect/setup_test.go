package collect_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"log/slog"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/events"
	"github.com/sandstate/sandstate/internal/attach"
	"github.com/sandstate/sandstate/internal/collect"
	"github.com/sandstate/sandstate/internal/image"
	"github.com/sandstate/sandstate/internal/manifest"
	"github.com/sandstate/sandstate/internal/natstest"
	"github.com/sandstate/sandstate/internal/sandbox"
	"github.com/sandstate/sandstate/internal/streams"
	"github.com/sandstate/sandstate/internal/tag"
	"github.com/sandstate/sandstate/internal/volume"
	"github.com/sandstate/sandstate/objectstore"
	"github.com/sandstate/sandstate/schemas"
)

// world plays the hosts' part on a real log and store, with no VMs.
type world struct {
	*attach.Logs
	t   *testing.T
	ctx context.Context
	js  jetstream.JetStream
	url string
	gc  *collect.Collector
}

func each(t *testing.T, test func(*testing.T, *world)) {
	t.Parallel()
	natstest.Each(t, func(t *testing.T, c *natstest.Cluster) { test(t, newWorld(t, c)) })
}

func newWorld(t *testing.T, c *natstest.Cluster) *world {
	w := &world{t: t, ctx: t.Context(), js: c.Connect(), url: c.URL()}
	require.NoError(t, streams.Create(w.ctx, w.js, c.Replicas))
	require.NoError(t, objectstore.AddBucket(w.ctx, w.js, 0, c.Replicas, 0))
	w.gc, w.Logs = w.collector(w.js), w.collector(w.js).Logs
	return w
}

func (w *world) collector(js jetstream.JetStream) *collect.Collector {
	store, err := objectstore.Open(w.ctx, js, objectstore.Options{})
	require.NoError(w.t, err)
	w.t.Cleanup(store.Close)
	return &collect.Collector{
		JS: js, Images: events.NewLog(js, image.Apply), Grace: time.Hour, Logger: slog.New(slog.DiscardHandler),
		Logs: &attach.Logs{Sandboxes: events.NewLog(js, sandbox.Apply), Volumes: events.NewLog(js, volume.Apply), Store: store},
	}
}

func (w *world) collect() schemas.Collection {
	w.t.Helper()
	result, err := w.gc.Collect(w.ctx, false)
	require.NoError(w.t, err)
	return result.Collection
}

func (w *world) blob(owner string) objectstore.Blob {
	blob, err := w.Store.Import(w.ctx, owner, bytes.NewReader(bytes.Repeat([]byte(rand.Text()[:16]), 256)), 4096, nil)
	require.NoError(w.t, err)
	return blob
}

func (w *world) has(id string) bool {
	_, err := w.Store.Stat(w.ctx, id)
	require.Contains(w.t, []schemas.Code{"", schemas.CodeNotFound}, schemas.CodeOf(err))
	return err == nil
}

// requireWhole reads every byte that a snapshot needs.
func (w *world) requireWhole(s schemas.Snapshot) {
	w.t.Helper()
	m, err := manifest.Get(w.ctx, w.Store, s.Manifest)
	require.NoError(w.t, err)
	require.NoError(w.t, w.Store.Verify(w.ctx, append(m.Layers(s.Memory), s.Manifest)...))
}

// box is a sandbox as its owner sees it.
type box struct {
	events.View[sandbox.State]
	w *world
}

func (w *world) box(name string) *box {
	v, err := w.Sandboxes.Load(w.ctx, schemas.Address{Namespace: "default", Kind: schemas.KindSandbox, Name: name})
	require.NoError(w.t, err)
	return &box{v, w}
}

func (b *box) do(c sandbox.Change) {
	b.w.t.Helper()
	e, err := c.Event(sandbox.Cause{})
	require.NoError(b.w.t, err)
	b.View, err = b.w.Sandboxes.Append(b.w.ctx, b.View, e)
	require.NoError(b.w.t, err)
}

// create logs a sandbox and leaves it claimed. With no snapshot it makes one.
func (w *world) create(name string, from schemas.Snapshot, volumes ...schemas.Attachment) *box {
	b := w.box(name)
	if from.Manifest == "" {
		owner := tag.Next(b.Address(), b.Sequence())
		id, err := manifest.Put(w.ctx, w.Store, owner, manifest.Manifest{Kernel: w.blob(owner), Disks: []objectstore.Blob{w.blob(owner)}})
		require.NoError(w.t, err)
		from.Manifest = id
	}
	b.do(b.State.Create(rand.Text(), schemas.Spec{Memory: 1, Volumes: volumes}, sandbox.Start{Snapshot: from}, "host", "i"))
	return b
}

func (b *box) tag() string { return tag.Claim(b.Address(), b.State.Owner.Epoch, b.Sequence()) }

// take is a step of an attach, or of a first start.
func (b *box) take() string {
	id, err := b.w.Take(b.w.ctx, b.Address(), b.State, sandbox.Cause{}, tag.Next(b.Address(), b.Sequence()))
	require.NoError(b.w.t, err)
	return id
}

func (b *box) start() *box {
	if b.State.Attaching() {
		b.do(b.State.ConfirmVolumes(b.take()))
	}
	b.do(b.State.Start(schemas.ReasonRequested, !b.State.Snapshot.Memory, nil))
	return b
}

// upload stores a snapshot in which the memory and every disk are new.
func (b *box) upload() schemas.Snapshot {
	m, err := manifest.Get(b.w.ctx, b.w.Store, b.State.Snapshot.Manifest)
	require.NoError(b.w.t, err)
	m.Memory = b.w.blob(b.tag())
	for i := range m.Disks {
		m.Disks[i] = b.w.blob(b.tag())
	}
	id, err := manifest.Put(b.w.ctx, b.w.Store, b.tag(), m)
	require.NoError(b.w.t, err)
	return schemas.Snapshot{Manifest: id, Memory: true, Through: b.Sequence()}
}

func (b *box) step() schemas.Snapshot {
	c := b.State.Checkpoint(schemas.ReasonPeriodic, b.upload())
	c.Data.Settled = b.Sequence()
	b.do(c)
	return b.State.Snapshot
}

func (b *box) remove() { b.do(b.State.Delete(schemas.ReasonRequested, "")) }

// volume makes one, and returns how a sandbox asks for it.
func (w *world) volume(name string) schemas.Attachment {
	address := volume.Address("default", name)
	v, err := w.Append(w.ctx, w.Volumes.Start(address), sandbox.Cause{}, volume.Create(rand.Text(), attach.Contents(w.blob(tag.Next(address, 0)))))
	require.NoError(w.t, err)
	return schemas.Attachment{Mount: schemas.Mount{Volume: name, Path: "/" + name}, UID: v.State.UID}
}

// logged reads a volume's own log, and finishes nothing.
func (w *world) logged(name string) volume.State {
	v, err := w.Volumes.Load(w.ctx, volume.Address("default", name))
	require.NoError(w.t, err)
	return v.State
}

package test

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/anishathalye/porcupine"
	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/events"
	"github.com/sandstate/sandstate/internal/audit"
	"github.com/sandstate/sandstate/internal/logtest"
	"github.com/sandstate/sandstate/internal/protocol"
	"github.com/sandstate/sandstate/internal/run"
	"github.com/sandstate/sandstate/internal/sandbox"
	"github.com/sandstate/sandstate/internal/schematest"
	"github.com/sandstate/sandstate/internal/streams"
	"github.com/sandstate/sandstate/internal/table"
	"github.com/sandstate/sandstate/internal/volume"
	"github.com/sandstate/sandstate/schemas"
)

// check follows the work. After a violation it makes only the checks that need no host.
func (c *chaos) check() {
	complete := c.work.Err() == nil
	for _, l := range c.ledgers {
		if complete {
			c.compare(l.Sandbox, l.account)
		}
	}
	for _, l := range c.ledgers {
		if complete && porcupine.CheckOperationsTimeout(ledgerModel, l.history, patience) != porcupine.Ok {
			c.violate("not linearizable: the steps of %s", l.Name())
		}
	}
	if complete && porcupine.CheckOperationsTimeout(storeModel, c.keys, patience) != porcupine.Ok {
		c.violate("not linearizable: the store")
	}
	c.checkEpochs(logtest.Messages(c.t, c.js, schemas.LogStream))
	if c.work.Err() != nil {
		return
	}
	for _, l := range c.ledgers {
		c.must("verify", func(key callOption) error { return failureOf(l.Verify(c.work, schemas.VerifyRequest{}, key)) })
	}
	c.checkObjects()
	c.checkMachine()
	log := logtest.Messages(c.t, c.js, schemas.LogStream)
	c.checkFeed(log)
	c.checkProjections(log)
	c.checkAudit()
}

// checkEpochs finds a snapshot that was taken before the claim under which it was committed.
func (c *chaos) checkEpochs(log []*streams.Message) {
	states := map[schemas.Address]sandbox.State{}
	for _, m := range log {
		if !strings.Contains(m.Subject, ".sandbox.") {
			continue
		}
		if err := schematest.ValidateEvent(m.Data); err != nil {
			c.violate("malformed: %v", err)
		}
		e := parseEvent(c.t, m.Data)
		before := states[e.Address]
		after, err := sandbox.Apply(before, e.Event)
		require.NoError(c.t, err)
		states[e.Address] = after
		claims := e.Epoch == e.Sequence
		switch epoch := before.Owner.Epoch; {
		case claims || epoch == 0:
		case e.Epoch != 0 && e.Epoch != epoch:
			c.violate("two epochs: event %d of %s is of epoch %d, in epoch %d", e.Sequence, e.Address, e.Epoch, epoch)
		case e.Snapshot != nil && e.Snapshot.Memory && e.Snapshot.Manifest != before.Snapshot.Manifest && e.Snapshot.Through < epoch:
			c.violate("two epochs: event %d of %s commits a VM that knows only event %d, in epoch %d", e.Sequence, e.Address, e.Snapshot.Through, epoch)
		}
		if e.UID == "" {
			c.violate("anonymous: event %d of %s has no uid", e.Sequence, e.Address)
		}
		if e.Type == schemas.EventRecovered {
			c.count("recoveries")
		}
	}
}

// checkObjects removes everything, after which only the images may be left.
func (c *chaos) checkObjects() {
	for _, name := range []string{"left", "right", "runner"} {
		c.remove(c.client.Sandbox(name))
	}
	c.must("volume rm", func(key callOption) error { return failureOf(c.client.Volume("data").Remove(c.work, key)) })
	c.must("store rm", func(key callOption) error { return failureOf(c.client.Store("notes").Remove(c.work, key)) })
	c.collect()
	c.outlastPins()
	if left := c.collect(); left.KeptObjects != c.images.KeptObjects || left.FreedObjects+left.SparedObjects > 0 {
		c.violate("left over: %+v, where the images alone are %+v:\n%s", left, c.images, c.world.must("ls")+c.world.must("run", "ls")+c.world.must("volume", "ls"))
	}
}

// outlastPins has the hosts' grace pass if a dead host has left a pin, which keeps its
// snapshot for an hour.
func (c *chaos) outlastPins() {
	pins := func() (all []*sandbox.Pin) {
		for _, name := range []string{"left", "right", "runner"} {
			all = append(all, c.box(name).state().Pins...)
		}
		return all
	}
	left := pins()
	for _, pin := range left {
		c.count("pins that were abandoned")
		c.t.Logf("a pin of %s was abandoned, and %+v is kept", pin.At.Local().Format(time.TimeOnly), c.collect())
	}
	if len(left) == 0 {
		return
	}
	c.hostFlags = append(c.hostFlags, "--gc-grace", "1s")
	for _, h := range c.hosts {
		h.signal(syscall.SIGTERM)
		require.Zero(c.t, h.wait())
		c.startHost(h)
	}
	await(c.t, "a collection to end the pins", func() bool {
		c.collect()
		return len(pins()) == 0
	})
	c.collect()
}

// checkMachine stops the hosts, and looks for what they and their dead forerunners have left.
func (c *chaos) checkMachine() {
	for _, h := range c.hosts {
		await(c.t, "the VMs of removed sandboxes to end", func() bool { return len(h.vmms()) == 0 })
		h.signal(syscall.SIGTERM)
		require.Zero(c.t, h.wait())
	}
	files, err := filepath.Glob("/proc/[0-9]*/cmdline")
	require.NoError(c.t, err)
	for _, path := range append(files, "/proc/self/mounts") {
		text, _ := os.ReadFile(path) // a process may end meanwhile
		for line := range strings.Lines(string(text)) {
			if strings.Contains(line, c.temp+"/") {
				c.violate("left over: %s has %q", path, line)
			}
		}
	}
}

func (c *chaos) checkFeed(log []*streams.Message) {
	await(c.t, "the feed to reach the log's end", func() bool {
		last, err := streams.Leader{JS: c.js, Stream: schemas.FeedStream}.Last(c.ctx, "sandstate.evt.>")
		return err == nil && last != nil && bytes.Equal(last.Data, log[len(log)-1].Data)
	})
	feed := logtest.Messages(c.t, c.js, schemas.FeedStream)
	if !slices.EqualFunc(log, feed, func(a, b *streams.Message) bool { return bytes.Equal(a.Data, b.Data) }) {
		c.violate("feed: its %d events are not the log's %d", len(feed), len(log))
	}
}

// replayed folds every event of an aggregate, from the first, with no use of stored folds.
func replayed[S, Shown any](apply func(S, events.Event) (S, error), describe func(S, schemas.Address) Shown) func([]events.Event) (any, error) {
	return func(history []events.Event) (_ any, err error) {
		var s S
		for _, e := range history {
			if s, err = apply(s, e); err != nil {
				return nil, err
			}
		}
		return describe(s, history[0].Address), nil
	}
}

func (c *chaos) checkProjections(log []*streams.Message) {
	histories := map[schemas.Address][]events.Event{}
	for _, m := range log {
		e, err := events.Decode(m.Data)
		require.NoError(c.t, err)
		histories[e.Address] = append(histories[e.Address], e)
	}
	kinds := map[string]struct {
		bucket string
		replay func([]events.Event) (any, error)
	}{
		schemas.KindSandbox: {schemas.SandboxBucket, replayed(sandbox.Apply, sandbox.State.Describe)},
		schemas.KindVolume:  {schemas.VolumeBucket, replayed(volume.Apply, volume.State.Describe)},
		schemas.KindRun:     {schemas.RunBucket, replayed(run.Apply, run.State.Describe)},
		schemas.KindStore:   {schemas.StoreBucket, replayed(table.Apply, table.State.Describe)},
	}
	for address, history := range histories {
		kind, projected := kinds[address.Kind]
		if !projected {
			continue
		}
		state, err := kind.replay(history)
		require.NoError(c.t, err)
		want, err := protocol.Marshal(state)
		require.NoError(c.t, err)
		got, err := streams.Leader{JS: c.js, Stream: "KV_" + kind.bucket}.Last(c.ctx, "$KV."+kind.bucket+"."+address.Key())
		require.NoError(c.t, err)
		if got == nil || !bytes.Equal(got.Data, want) {
			shown, _ := json.Marshal(got)
			c.violate("projection: %s replays as %s, and KV has %s", address, want, shown)
		}
	}
}

func (c *chaos) checkAudit() {
	source := audit.Direct{JS: c.js, Namespace: schemas.DefaultNamespace}
	await(c.t, "the last events to be signed", func() bool { return schemas.CodeOf(failureOf(source.AuditHead(c.ctx))) != schemas.CodeUnavailable })
	head, err := audit.ParseHead([]byte(c.head))
	require.NoError(c.t, err)
	var trail bytes.Buffer
	require.NoError(c.t, source.ExportAudit(c.ctx, &trail))
	if report, err := audit.Verify(&trail, audit.Trust{Head: &head}); err != nil || report.Signed != report.Events {
		c.violate("audit: %+v: %v", report, err)
	}
}

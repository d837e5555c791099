package client_test

import (
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/client"
	"github.com/sandstate/sandstate/internal/protocol"
	"github.com/sandstate/sandstate/schemas"
)

func failure[T any](_ T, err error) error { return err }

func TestCallsAgreeWithTheTableOfVerbs(t *testing.T) {
	w := newWorld(t)
	ctx, key := t.Context(), client.IdempotencyKey("mine")
	data, gold := w.client.Volume("data"), w.client.Image("gold")
	for address, send := range map[string]func() error{
		"sandbox.web.checkpoint":    func() error { return failure(w.web.Checkpoint(ctx, schemas.CheckpointRequest{}, key)) },
		"sandbox.web.set":           func() error { return failure(w.web.Set(ctx, schemas.SetRequest{Idle: schemas.IdleNever}, key)) },
		"sandbox.web.hold":          func() error { return failure(w.web.Hold(ctx, time.Hour, key)) },
		"sandbox.web.checkpoints":   func() error { return failure(w.web.Checkpoints(ctx)) },
		"sandbox.web.rm_checkpoint": func() error { return w.web.RemoveCheckpoint(ctx, "a", key) },
		"sandbox.web.rollback":      func() error { return failure(w.web.Rollback(ctx, schemas.RollbackRequest{Checkpoint: "a"}, key)) },
		"sandbox.web.recall":        func() error { return failure(w.web.Recall(ctx, schemas.RecallRequest{Store: "a", Key: "a"}, key)) },
		"sandbox.web.verify":        func() error { return failure(w.web.Verify(ctx, schemas.VerifyRequest{}, key)) },
		"sandbox.web.fork":          func() error { return failure(w.web.Fork(ctx, schemas.ForkRequest{Names: []string{"a"}}, key)) },
		"sandbox.web.attach_volume": func() error { return failure(w.web.AttachVolume(ctx, schemas.Mount{Volume: "a", Path: "/a"}, key)) },
		"sandbox.web.detach_volume": func() error { return failure(w.web.DetachVolume(ctx, "a", key)) },
		"volume.data.create":        func() error { return failure(data.Create(ctx, schemas.VolumeRequest{}, key)) },
		"volume.data.get":           func() error { return failure(data.Get(ctx)) },
		"volume.data.grow":          func() error { return failure(data.Grow(ctx, 1<<30, key)) },
		"volume.data.rm":            func() error { return failure(data.Remove(ctx, key)) },
		"volume.data.repair":        func() error { return failure(data.Repair(ctx, key)) },
		"volume.list":               func() error { return failure(w.client.Volumes(ctx)) },
		"image.gold.commit":         func() error { return failure(gold.Commit(ctx, schemas.CommitRequest{Sandbox: "web"}, key)) },
		"image.gold.get":            func() error { return failure(gold.Get(ctx)) },
		"image.gold.rm":             func() error { return failure(gold.Remove(ctx, key)) },
		"image.list":                func() error { return failure(w.client.Images(ctx)) },
		"usage.list":                func() error { return failure(w.client.Usage(ctx)) },
		"storage.all.gc":            func() error { return failure(w.client.Collect(ctx, schemas.CollectRequest{DryRun: true})) },
	} {
		tokens := strings.Split(address, ".")
		verb, known := protocol.Lookup(tokens[0], tokens[len(tokens)-1])
		require.True(t, known, address)
		w.host.Raw(verb.Name, func(m *nats.Msg) { _ = m.Respond([]byte("{}")) })
		require.NoError(t, send(), address)

		sent := w.host.Received(verb.Name)
		m, request := sent[len(sent)-1], reflect.New(verb.Request).Interface()
		assert.Equal(t, "sandstate.cmd.default."+address, m.Subject)
		assert.Equal(t, verb.Keyed, m.Header.Get(schemas.HeaderIdempotencyKey) == "mine", address)
		assert.NoError(t, protocol.Decode(m.Data, request), address)
		assert.NoError(t, protocol.Normalize(request), address)
	}
}

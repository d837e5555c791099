package sandbox_test

import (
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/internal/sandbox"
	"github.com/sandstate/sandstate/schemas"
)

func TestMain(m *testing.M) {
	// Defaults, which the command line overrides.
	_, _, _ = flag.Set("rapid.seed", "1"), flag.Set("rapid.checks", "40"), flag.Set("rapid.steps", "60")
	os.Exit(m.Run())
}

var (
	dawn     = time.Date(2026, 1, 2, 3, 4, 5, 6, time.UTC)
	platform = schemas.Platform{Arch: "amd64", VMM: "qemu", Version: "7.2", Format: "1", Accel: "tcg", CPU: "max"}
	image    = sandbox.Start{Snapshot: schemas.Snapshot{Manifest: "image", Platform: platform, TakenAt: dawn}}
	spec     = schemas.Spec{Image: "tiny", CPUs: 2, Memory: 1 << 28, Disk: 1 << 30, Labels: map[string]string{"team": "<a&b>"}, Env: "env"}
	crash    = sandbox.Failure{Reason: schemas.ReasonHostLost, Host: "lost", LastAlive: dawn}
	web      = schemas.Address{Namespace: "default", Kind: schemas.KindSandbox, Name: "web"}
)

// history is one name's log, in memory.
type history struct {
	sandbox.State
	t require.TestingT
}

func keyed(hash string) sandbox.Cause {
	return sandbox.Cause{RequestID: "request-" + hash, Actor: "ada", Key: &schemas.Key{Hash: hash, Verb: "verb"}}
}

// commit applies a change, and returns its data as a subscriber reads it.
func (h *history) commit(cause sandbox.Cause, c sandbox.Change) (d schemas.SandboxEvent) {
	e, err := c.Event(cause)
	require.NoError(h.t, err)
	e.Sequence, e.Time = h.Sequence+1, dawn.Add(time.Duration(h.Sequence)*time.Second)
	h.State, err = sandbox.Apply(h.State, e)
	require.NoError(h.t, err)
	require.NoError(h.t, json.Unmarshal(e.Data, &d))
	return d
}

func (h *history) do(c sandbox.Change) schemas.SandboxEvent { return h.commit(sandbox.Cause{}, c) }

// snapshot describes one that is taken now.
func (h *history) snapshot() schemas.Snapshot {
	return schemas.Snapshot{Manifest: fmt.Sprint("m", h.Sequence), Memory: true, Platform: platform, Through: h.Sequence, TakenAt: dawn}
}

func (h *history) exec(key string, retry bool) string {
	c, err := h.StartProcess(schemas.ProcessEvent{Detached: false, Retry: retry})
	require.NoError(h.t, err)
	return h.commit(keyed(key), c).Process.ID
}

func (h *history) recover() schemas.SandboxEvent {
	h.do(h.Recover(crash, "next", "i2"))
	return h.do(h.Recovered())
}

// running returns a sandbox that has just booted.
func running(t require.TestingT) *history {
	h := &history{t: t}
	h.commit(keyed("create"), h.Create("uid", spec, image, "host", "i1"))
	h.commit(keyed("create"), h.Start(schemas.ReasonRequested, true, new(h.snapshot())))
	return h
}

package sandbox_test

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/events"
	"github.com/sandstate/sandstate/internal/logtest"
	"github.com/sandstate/sandstate/internal/natstest"
	"github.com/sandstate/sandstate/internal/protocol"
	"github.com/sandstate/sandstate/internal/sandbox"
	"github.com/sandstate/sandstate/internal/schematest"
	"github.com/sandstate/sandstate/internal/streams"
	"github.com/sandstate/sandstate/schemas"
)

// stored is one name's log, on a real server.
type stored struct {
	events.View[sandbox.State]
	t   *testing.T
	js  jetstream.JetStream
	log *events.Log[sandbox.State]
}

func newStored(t *testing.T) *stored {
	js := natstest.Start(t, 1).Connect()
	require.NoError(t, streams.Create(t.Context(), js, 1))
	log := events.NewLog(js, sandbox.Apply)
	return &stored{log.Start(web), t, js, log}
}

func (s *stored) append(cause sandbox.Cause, c sandbox.Change) {
	e, err := c.Event(cause)
	require.NoError(s.t, err)
	s.View, err = s.log.Append(s.t.Context(), s.View, e)
	require.NoError(s.t, err)
}

func (s *stored) exec(cause sandbox.Cause, retry bool) string {
	c, err := s.State.StartProcess(schemas.ProcessEvent{Detached: retry, Retry: retry, Traits: schemas.Traits{Terminal: true, Hold: retry}})
	require.NoError(s.t, err)
	s.append(cause, c)
	return c.Data.Process.ID
}

func (s *stored) snapshot() schemas.Snapshot { return (&history{State: s.State}).snapshot() }

func (s *stored) requireReplays() {
	v, err := s.log.Load(s.t.Context(), web)
	require.NoError(s.t, err)
	require.Equal(s.t, s.View, v)
}

// live appends every type of event.
func (s *stored) live() {
	full := spec
	full.Durability, full.EnvNames = schemas.DurabilityInterval, []string{"TOKEN"}
	var unasked sandbox.Cause
	create := sandbox.Cause{RequestID: "r", Actor: "Zoë", Key: &schemas.Key{Hash: "create", Verb: "create", Record: "env"}}
	s.append(create, s.State.Create("uid", full, image, "host", "i1"))
	s.append(unasked, s.State.Reset("event 0 is missing"))
	s.append(unasked, s.State.Claim("host", "i1"))
	s.append(create, s.State.Start(schemas.ReasonRequested, true, new(s.snapshot())))
	exit := schemas.ProcessEvent{ID: s.exec(keyed("first"), false), ExitCode: new(137), Signal: 9, TimedOut: true, Output: "output"}
	s.append(unasked, s.State.FinishProcess(exit).SavedBy(new(s.snapshot())))
	held, unsynced := s.exec(keyed("held"), false), s.snapshot()
	unsynced.Through, unsynced.Unsynced = s.Sequence(), true
	s.append(unasked, s.State.Checkpoint(schemas.ReasonPeriodic, unsynced))
	s.exec(keyed("lost"), false)
	s.exec(keyed("again"), true)
	s.append(keyed("write"), s.State.WriteFile(file))
	s.append(unasked, s.State.Recover(crash, "next", "i2"))
	s.append(unasked, s.State.Recovered())
	s.append(sandbox.Cause{RequestID: "k", Key: &schemas.Key{Hash: "kill", Verb: "kill", Digest: "digest"}}, s.State.SignalProcess(held, 15))
	s.append(unasked, s.State.Recover(crash, "host", "i3"))
	s.append(unasked, s.State.Reset("event 9 is missing"))
	s.append(unasked, s.State.Park(crash, schemas.ReasonStartFailed, "the guest did not come up"))
	s.append(unasked, s.State.Claim("host", "i3"))
	s.append(unasked, s.State.Release(schemas.ReasonStartFailed, "the guest did not come up"))
	s.append(unasked, s.State.Claim("next", "i4"))
	s.append(keyed("resume"), s.State.Start(schemas.ReasonRequested, false, nil))
	s.append(keyed("pause"), s.State.Pause(schemas.ReasonRequested, s.snapshot()))
	s.append(keyed("stop"), s.State.Stop(nil))
	s.append(keyed("rm"), s.State.Delete(schemas.ReasonRequested, ""))
}

func TestEveryTypeOfEventMatchesItsSchema(t *testing.T) {
	s := newStored(t)
	s.append(sandbox.Cause{}, s.State.ResetDeleted("every event is missing"))
	s.live()
	for _, m := range logtest.Messages(t, s.js, schemas.LogStream) {
		require.NoError(t, schematest.ValidateEvent(m.Data))
		v, _, err := s.log.LoadPosition(t.Context(), web, m.Sequence)
		require.NoError(t, err)
		if v.State.UID != "" {
			value, err := protocol.Marshal(v.State.Describe(web))
			require.NoError(t, err)
			require.NoError(t, schematest.ValidateSandbox(value))
		}
	}
	s.requireReplays()
}

func TestHeadersThatAreNotUTF8ReplayToTheSameState(t *testing.T) {
	s, cause := newStored(t), sandbox.Cause{RequestID: "caf\xe9", Actor: "Zo\xeb"}
	s.append(cause, s.State.Create("uid", spec, image, "host", "i"))
	s.append(cause, s.State.Start(schemas.ReasonRequested, true, nil))
	s.append(cause, s.State.WriteFile(file))
	s.append(cause, s.State.Reset("damage"))
	s.requireReplays()
	s.append(cause, s.State.Park(crash, schemas.ReasonHostLost, ""))
	require.Empty(t, s.State.Unsaved)
}

func TestTheLargestStateAndItsRecoveryFitInOneMessage(t *testing.T) {
	for name, alphabet := range map[string]string{
		"escaped":        `<>&"\`,
		"incompressible": "!#$%&()*+,-./0123456789:;<>?@ABCDEFGHIJKLMNOPQRSTUVWXYZ[]^_abcdefghijklmnopqrstuvwxyz{|}~",
	} {
		t.Run(name, func(t *testing.T) {
			random := rand.New(rand.NewPCG(1, 1))
			text := func() string {
				return strings.Map(func(rune) rune { return rune(alphabet[random.IntN(len(alphabet))]) }, strings.Repeat(" ", protocol.MaxHeader))
			}
			id := func() string {
				return fmt.Sprintf("%016x%016x%016x%016x", random.Uint64(), random.Uint64(), random.Uint64(), random.Uint64())
			}
			cause := func() sandbox.Cause {
				return sandbox.Cause{RequestID: text(), Actor: text(), Key: &schemas.Key{Hash: id(), Verb: "exec", Record: id()}}
			}
			s, large := newStored(t), spec
			large.Labels = map[string]string{}
			for range 64 {
				large.Labels[text()], large.EnvNames = text(), append(large.EnvNames, text(), text(), text(), text())
			}
			for range 16 {
				large.Egress += schemas.Egress(text())
			}
			s.append(cause(), s.State.Create("uid", large, image, "host", "i"))
			s.append(cause(), s.State.Start(schemas.ReasonRequested, true, new(s.snapshot())))
			for range sandbox.MaxEnded {
				s.append(cause(), s.State.FinishProcess(schemas.ProcessEvent{ID: s.exec(cause(), false), ExitCode: new(0), Output: id()}))
			}
			for range sandbox.MaxRunning {
				s.exec(cause(), true)
			}
			distinct := func() schemas.Snapshot {
				snapshot := s.snapshot()
				snapshot.Manifest, snapshot.Through, snapshot.TakenAt = id(), 0, dawn.Add(time.Duration(random.Int64N(1e15)))
				return snapshot
			}
			for range sandbox.MaxNamed {
				s.append(cause(), s.State.Name(schemas.CheckpointRequest{Name: id()[1:], Comment: text()}, distinct()))
				s.append(cause(), s.State.Verify(0, schemas.Verification{Manifest: s.State.Snapshot.Manifest, Problem: "object " + id() + " is damaged"}))
			}
			for range sandbox.MaxPins {
				s.append(cause(), s.State.Pin("", distinct()))
			}
			for range sandbox.MaxPreviews {
				c, err := s.State.CreatePreview(id()[:32], random.IntN(1<<16), time.Now(), time.Hour+time.Duration(random.Int64N(1e15)))
				require.NoError(t, err)
				s.append(cause(), c)
			}
			large.Memory *= 2 // so every checkpoint has a shape of its own
			s.append(cause(), s.State.Reconfigure(large))
			for s.Sequence()%128 != 126 {
				s.append(cause(), s.State.WriteFile(file))
			}
			s.append(cause(), s.State.Recover(crash, "next", "i"))
			s.append(cause(), s.State.Recovered())
			s.requireReplays()
			m, err := streams.Leader{JS: s.js, Stream: schemas.LogStream}.Last(t.Context(), web.LogSubject())
			require.NoError(t, err)
			require.True(t, strings.Contains(string(m.Data), `"fold":`))
			// The leader's reply, which is in base64, must fit too.
			require.Less(t, len(m.Data), protocol.MaxBody)
			t.Logf("%d bytes", len(m.Data))
		})
	}
}

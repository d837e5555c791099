package attach_test

import (
	"encoding/json"
	"os"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/events"
	"github.com/sandstate/sandstate/internal/image"
	"github.com/sandstate/sandstate/internal/natstest"
	"github.com/sandstate/sandstate/internal/sandbox"
	"github.com/sandstate/sandstate/internal/schematest"
	"github.com/sandstate/sandstate/internal/streams"
	"github.com/sandstate/sandstate/internal/volume"
	"github.com/sandstate/sandstate/schemas"
)

// fixture is a message as format 1 stored it and, for some, the state after it.
type fixture struct {
	Subject string
	Header  nats.Header
	Data    string
	State   any
}

// Logs like these, with checkpoints, forks and volumes, exist for good. If the
// test fails, mend the code: never change the file.
func TestLogsOfFormat1StayReadable(t *testing.T) {
	lines, err := os.ReadFile("testdata/format1.jsonl")
	require.NoError(t, err)
	byKind := map[string][]fixture{}
	for line := range strings.Lines(string(lines)) {
		var f fixture
		require.NoError(t, json.Unmarshal([]byte(line), &f))
		require.NoError(t, schematest.ValidateEvent([]byte(f.Data)))
		kind := strings.Split(f.Subject, ".")[3]
		byKind[kind] = append(byKind[kind], f)
	}
	replay(t, byKind[schemas.KindSandbox], sandbox.Apply)
	replay(t, byKind[schemas.KindVolume], volume.Apply)
	replay(t, byKind[schemas.KindImage], image.Apply)
}

// replay reaches each state twice: from the last fold, and by events alone.
func replay[S any](t *testing.T, fixtures []fixture, apply func(S, events.Event) (S, error)) {
	js := natstest.Start(t, 1).Connect()
	require.NoError(t, streams.Create(t.Context(), js, 1))
	require.NotEmpty(t, fixtures)
	var applied S
	for _, f := range fixtures {
		f.Header.Del(nats.ExpectedLastSubjSeqHdr) // the kinds shared a stream
		_, err := js.PublishMsg(t.Context(), &nats.Msg{Subject: f.Subject, Header: f.Header, Data: []byte(f.Data)})
		require.NoError(t, err)
		e, err := events.Decode([]byte(f.Data))
		require.NoError(t, err)
		applied, err = apply(applied, e)
		require.NoError(t, err)
		v, err := events.NewLog(js, apply).Load(t.Context(), e.Address)
		require.NoError(t, err)
		for _, state := range []S{applied, v.State} {
			data, err := json.Marshal(state)
			require.NoError(t, err)
			var got any
			require.NoError(t, json.Unmarshal(data, &got))
			requireCovers(t, f.State, got, e.Address.String())
		}
	}
}

// requireCovers lets a later release add fields.
func requireCovers(t *testing.T, want, got any, path string) {
	switch want := want.(type) {
	case nil:
	case map[string]any:
		require.IsType(t, want, got, path)
		for key, value := range want {
			requireCovers(t, value, got.(map[string]any)[key], path+"."+key)
		}
	case []any:
		require.Len(t, got, len(want), path)
		for i, value := range want {
			requireCovers(t, value, got.([]any)[i], path)
		}
	default:
		require.Equal(t, want, got, path)
	}
}

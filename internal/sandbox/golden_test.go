package sandbox_test

import (
	"encoding/json"
	"errors"
	"io"
	"os"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/events"
	"github.com/sandstate/sandstate/internal/sandbox"
)

// fixture is a message as format 1 stored it, and the state after it.
type fixture struct {
	Subject string        `json:"subject"`
	Header  nats.Header   `json:"header"`
	Data    string        `json:"data"`
	State   sandbox.State `json:"state"`
}

// known leaves out what a state derives from the same events, beyond the fields
// that the fixture has.
func known(s sandbox.State) sandbox.State {
	s.Meter, s.Retention, s.Timeline = sandbox.Meter{}, sandbox.Retention{}, 0
	return s
}

// Logs like this one exist for good. If the test fails, mend the code: never
// change the file. A new format gets a file of its own.
func TestALogOfFormat1StillReadsAndGrows(t *testing.T) {
	f, err := os.Open("testdata/format1.jsonl")
	require.NoError(t, err)
	defer func() { _ = f.Close() }()
	fixtures := json.NewDecoder(f)
	fixtures.DisallowUnknownFields()

	s := newStored(t)
	var applied sandbox.State // by events alone, without the folds
	for {
		var want fixture
		if err = fixtures.Decode(&want); errors.Is(err, io.EOF) {
			break
		}
		require.NoError(t, err)
		_, err = s.js.PublishMsg(t.Context(), &nats.Msg{Subject: want.Subject, Header: want.Header, Data: []byte(want.Data)})
		require.NoError(t, err)
		s.View, err = s.log.Load(t.Context(), web)
		require.NoError(t, err)
		require.Equal(t, want.State, known(s.State))
		if s.State.Exists() {
			require.Contains(t, s.State.Snapshots(), want.State.Snapshot)
		}

		e, err := events.Decode([]byte(want.Data))
		require.NoError(t, err)
		applied, err = sandbox.Apply(applied, e)
		require.NoError(t, err)
		require.Equal(t, want.State, known(applied))
	}
	require.EqualValues(t, 24, s.Sequence())
	s.append(sandbox.Cause{}, s.State.Create("second", spec, image, "host", "i"))
	_, damage, err := s.log.Salvage(t.Context(), web)
	require.NoError(t, err)
	require.Empty(t, damage)
}

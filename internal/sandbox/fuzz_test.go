package sandbox_test

import (
	"bytes"
	"encoding/json"
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/events"
	"github.com/sandstate/sandstate/internal/fuzztest"
	"github.com/sandstate/sandstate/internal/sandbox"
	"github.com/sandstate/sandstate/schemas"
)

func FuzzAnEventIsDamageOrLeavesAStateThatCanBeShown(f *testing.F) {
	stored, err := os.ReadFile("testdata/format1.jsonl")
	require.NoError(f, err)
	lines := bytes.Split(bytes.TrimSpace(stored), []byte("\n"))
	states := []sandbox.State{{}}
	for i, line := range lines {
		var message struct{ Data string }
		require.NoError(f, json.Unmarshal(line, &message))
		lines[i] = []byte(message.Data)
		e, err := events.Decode(lines[i])
		require.NoError(f, err)
		s, err := sandbox.Apply(states[i], e)
		require.NoError(f, err)
		states = append(states, s)
	}
	fuzztest.Seed(f, 1000, lines...)
	f.Fuzz(func(t *testing.T, raw []byte) {
		e, err := events.Decode(raw)
		if err != nil {
			require.Contains(t, []schemas.Code{schemas.CodeCorrupt, schemas.CodeIncompatible}, schemas.CodeOf(err))
			return
		}
		before := states[len(raw)%len(states)]
		was, err := json.Marshal(before)
		require.NoError(t, err)
		if s, err := sandbox.Apply(before, e); err == nil {
			require.Equal(t, e.Sequence, s.Describe(e.Address).Sequence)
		}
		is, err := json.Marshal(before)
		require.NoError(t, err)
		require.Equal(t, string(was), string(is), "an earlier state is never changed")
	})
}

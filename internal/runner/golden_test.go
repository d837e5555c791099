package runner_test

import (
	"encoding/json"
	"os"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/internal/run"
	"github.com/sandstate/sandstate/internal/schematest"
	"github.com/sandstate/sandstate/internal/streams"
	"github.com/sandstate/sandstate/schemas"
)

// golden is runs as format 1 stored them.
type golden struct {
	// Messages are those of the log, and then those of the objects.
	Messages []goldenMessage      `json:"messages"`
	Runs     map[string]goldenRun `json:"runs"`
}

type goldenMessage struct {
	Subject string      `json:"subject"`
	Header  nats.Header `json:"header,omitempty"`
	Text    string      `json:"text,omitempty"`
	Data    []byte      `json:"data,omitempty"`
}

type goldenRun struct {
	// Fold is the state as an event embeds it, before compression.
	Fold json.RawMessage `json:"fold"`
	// Get and History are the replies, which have the payloads unsealed.
	Get     json.RawMessage `json:"get"`
	History json.RawMessage `json:"history"`
}

// goldenSteps are the first of the run "origin", which a replay has to match by their digests.
func goldenSteps() []*schemas.StepRequest {
	return []*schemas.StepRequest{
		{ID: "1", Name: "small", Input: schemas.Value(`{"b": "<é>", "a": 1.50}`)},
		{ID: "2", Name: "exec", Kind: schemas.StepExec, Exec: &schemas.ExecRequest{Argv: []string{"make"}, Env: map[string]string{"A": "b"}, Stdin: "in"}},
		{ID: "3", Name: "write", Kind: schemas.StepWrite, Write: &schemas.WriteRequest{Path: "file", Data: "text"}},
		{ID: "4", Name: "built", Kind: schemas.StepGoal, Condition: &schemas.Condition{Argv: []string{"ls", "built"}}},
		{ID: "5", Name: "nap", Kind: schemas.StepSleep, Duration: 1},
	}
}

var goldenKey = schemas.Key{Hash: "golden", Verb: schemas.VerbSignal, Digest: "plain"}

// Runs like these exist for good. If the test fails, mend the code: never change the file.
func TestRunsOfFormat1StayReadable(t *testing.T) {
	text, err := os.ReadFile("testdata/format1.json")
	require.NoError(t, err)
	var g golden
	require.NoError(t, json.Unmarshal(text, &g))
	w := newWorld(t)
	for _, m := range g.Messages {
		if strings.HasPrefix(m.Subject, streams.LogPrefix+"default.run.") {
			require.NoError(t, schematest.ValidateEvent([]byte(m.Text)))
		}
		_, err := w.js.PublishMsg(t.Context(), &nats.Msg{Subject: m.Subject, Header: m.Header, Data: append(m.Data, m.Text...)})
		require.NoError(t, err)
	}

	require.Len(t, g.Runs, 3)
	for name, want := range g.Runs {
		v, err := w.Look(t.Context(), run.Address("default", name))
		require.NoError(t, err)
		var unfolded run.State
		require.NoError(t, json.Unmarshal(want.Fold, &unfolded))
		requireCovers(t, want.Fold, unfolded, name+" from its fold")
		requireCovers(t, want.Fold, v.State, name+" from its events")
		requireCovers(t, want.Get, w.get(name), name+" get")
		requireCovers(t, want.History, w.must(name, schemas.VerbHistory, &schemas.HistoryRequest{}), name+" history")
	}

	_, err = w.tryKeyed("origin", schemas.VerbSignal, &schemas.SignalRequest{Name: "early"}, goldenKey)
	require.NoError(t, err, "the key's digest is signed as it was")
	w.must("origin", schemas.VerbSettle, &schemas.SettleRequest{Step: "pay", Retry: true})
	epoch := w.claim("origin")
	for _, req := range goldenSteps() {
		req.Epoch = epoch
		require.Equal(t, schemas.StepDone, w.must("origin", schemas.VerbStep, req).(schemas.Step).State, req.Name)
	}
	large := w.must("origin", schemas.VerbStep, &schemas.StepRequest{Epoch: epoch, ID: "6.1", Name: "large"}).(schemas.Step)
	require.Equal(t, value(strings.Repeat("large ", 200)), large.Result)
	early := w.must("origin", schemas.VerbStep, &schemas.StepRequest{Epoch: epoch, ID: "9", Name: "early", Kind: schemas.StepWait}).(schemas.Step)
	require.Equal(t, value("answer"), early.Result)
}

// requireCovers compares JSON, and lets a later release add fields.
func requireCovers(t *testing.T, want json.RawMessage, got any, path string) {
	var fields map[string]json.RawMessage
	var items []json.RawMessage
	switch {
	case json.Unmarshal(want, &fields) == nil && fields != nil:
		var have map[string]json.RawMessage
		require.NoError(t, json.Unmarshal(value(got), &have), path)
		for name, field := range fields {
			requireCovers(t, field, have[name], path+"."+name)
		}
	case json.Unmarshal(want, &items) == nil && items != nil:
		var have []json.RawMessage
		require.NoError(t, json.Unmarshal(value(got), &have), path)
		require.Len(t, have, len(items), path)
		for i, item := range items {
			requireCovers(t, item, have[i], path)
		}
	default:
		require.JSONEq(t, string(want), string(value(got)), path)
	}
}

package runner_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/internal/protocol"
	"github.com/sandstate/sandstate/schemas"
)

// A worker may check a request before it sends it.
func TestARequestThatHasBeenNormalisedIsStillValid(t *testing.T) {
	for _, req := range []*schemas.FinishRequest{
		{ID: "1", Name: "call", Retry: &schemas.Retry{Attempts: 2, Backoff: schemas.Duration(12 * time.Hour)}},
		{ID: "1", Name: "call", Unknown: true},
	} {
		require.NoError(t, protocol.Normalize(req))
		once := value(req)
		require.NoError(t, protocol.Normalize(req))
		require.JSONEq(t, string(once), string(value(req)))
	}
}

func TestAResultInPiecesIsNestedNoDeeperThanAReplyCanCarry(t *testing.T) {
	w := newWorld(t)
	epoch := w.begin("run", "")
	nested := func(depth int) *schemas.CompleteRequest {
		piece := w.must("run", schemas.VerbPut, &schemas.PutRequest{Epoch: epoch, DataBase64: []byte(strings.Repeat("[", depth) + strings.Repeat("]", depth))})
		return &schemas.CompleteRequest{Epoch: epoch, Report: schemas.Report{Pieces: []string{piece.(schemas.PutReply).ID}}}
	}
	w.refuses(schemas.CodeInvalid, "run", schemas.VerbComplete, nested(10_000))
	w.must("run", schemas.VerbComplete, nested(9_999))
	var read schemas.Run
	require.NoError(t, protocol.Decode(value(w.get("run")), &read))
	require.Len(t, read.Result, 2*9_999)
}

func TestBadInputIsRefusedAndLeavesTheRunAsItWas(t *testing.T) {
	for name, bad := range map[string]struct {
		verb    string
		request any
	}{
		"a negative count of steps": {schemas.VerbComplete, &schemas.CompleteRequest{Epoch: 2, Report: schemas.Report{Steps: -1}}},
		"a digest that is not text": {schemas.VerbFinish, &schemas.FinishRequest{Epoch: 2, ID: "2", Name: "call", InputDigest: "\x00\x01"}},
		"a wait that is not a step": {schemas.VerbRelease, &schemas.ReleaseRequest{Epoch: 2, Awaiting: []string{"approval"}}},
		"a sandbox for no sandbox":  {schemas.VerbFork, &schemas.RunForkRequest{Name: "fork", Sandbox: "box"}},
		"a page with more after it": {schemas.VerbHistory, &schemas.HistoryRequest{After: "0:1x"}},
		"a page before the first":   {schemas.VerbHistory, &schemas.HistoryRequest{After: "-1:1"}},
		"a state that none has":     {schemas.VerbGet, &schemas.RunGetRequest{While: "asleep", Wait: 1}},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			w.must("run", schemas.VerbFinish, &schemas.FinishRequest{Epoch: w.begin("run", ""), ID: "1", Name: "call"})
			before := w.get("run")
			w.refuses(schemas.CodeInvalid, "run", bad.verb, bad.request)
			require.Equal(t, before, w.get("run"))
		})
	}
}

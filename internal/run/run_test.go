package run_test

import (
	"encoding/base64"
	"encoding/json"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/klauspost/compress/zstd"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/sandstate/sandstate/internal/run"
	"github.com/sandstate/sandstate/internal/sandbox"
	"github.com/sandstate/sandstate/schemas"
)

func TestMain(m *testing.M) {
	_, _, _ = flag.Set("rapid.seed", "1"), flag.Set("rapid.checks", "60"), flag.Set("rapid.steps", "60")
	os.Exit(m.Run())
}

var (
	dawn    = time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC)
	payload = &schemas.Payload{Sealed: []byte{0, 1}}
)

// history is one name's log, in memory.
type history struct {
	run.State
	t require.TestingT
}

func (h *history) do(c run.Change) {
	e, err := c.Event(sandbox.Cause{})
	require.NoError(h.t, err)
	e.Sequence, e.Time = h.Sequence+1, dawn
	h.State, err = run.Apply(h.State, e)
	require.NoError(h.t, err)
}

func (h *history) must(c run.Change, err error) {
	require.NoError(h.t, err)
	h.do(c)
}

func (h *history) claim() { h.must(h.Take("run", schemas.ClaimRequest{Worker: "w", Workflow: "flow"})) }

func claimed(t require.TestingT) *history {
	h := &history{t: t}
	h.do(run.Create("uid", "secret", schemas.StartRequest{Workflow: "flow"}, nil))
	h.claim()
	return h
}

func step(id, kind string) schemas.StepEvent {
	return schemas.StepEvent{ID: id, Kind: kind, Name: "step " + id, Attempt: 1, Input: *payload}
}

// The model is a plain set of ids.
func TestSpansKnowWhichStepsHaveEndedInAnyOrder(t *testing.T) {
	var ids []string
	for a := range 4 {
		ids = append(ids, strconv.Itoa(9+a))
		for b := range 3 {
			ids = append(ids, fmt.Sprint(9+a, ".", 1+b), fmt.Sprint(9+a, ".", 1+b, ".1"))
		}
	}
	ids = append(ids, "1", "1.1")
	rapid.Check(t, func(t *rapid.T) {
		h, ended := claimed(t), map[string]bool{}
		covered := func(id string, strictly bool) bool {
			for outer := range ended {
				if strings.HasPrefix(id, outer+".") || (id == outer && !strictly) {
					return true
				}
			}
			return false
		}
		for _, id := range rapid.Permutation(ids).Draw(t, "order") {
			if covered(id, false) {
				continue
			}
			h.do(h.End(step(id, schemas.StepCall), payload, nil))
			ended[id] = true
			for _, id := range ids {
				require.Equal(t, covered(id, false), h.HasEnded(id), id)
			}
			for in, count := range map[string]int{"": 10, "9": 1, "10": 0, "11.2": 0} {
				want := false
				for id := range ended {
					rest, inside := strings.CutPrefix(id, strings.TrimPrefix(in+".", "."))
					n, _ := strconv.Atoi(strings.Split(rest, ".")[0])
					want = want || (inside && n > count && !covered(id, true))
				}
				got := h.Beyond(in, count)
				require.Equal(t, want, ended[got], "beyond %d in %q: %q", count, in, got)
			}
			var folded run.State
			data, err := json.Marshal(h.State)
			require.NoError(t, err)
			require.NoError(t, json.Unmarshal(data, &folded))
			require.Equal(t, h.State, folded, "a fold is the state")
		}
		require.Len(t, h.Ended, 2)
	})
}

func TestBackoffDoublesUpToItsLimit(t *testing.T) {
	h, attempt := claimed(t), step("1", schemas.StepCall)
	retry := &schemas.Retry{Attempts: 6, Backoff: schemas.Duration(time.Second), MaxBackoff: schemas.Duration(5 * time.Second)}
	for _, seconds := range []time.Duration{1, 2, 4, 5, 5} {
		h.must(h.Fail(attempt, payload, retry, dawn))
		due := dawn.Add(seconds * time.Second)
		require.Nil(t, h.Fire(due.Add(-1)))
		h.do(*h.Fire(due))
		attempt = *h.OpenStep("1")
		require.Equal(t, schemas.StepDue, attempt.State)
	}
	h.must(h.Fail(attempt, payload, retry, dawn))
	require.True(t, h.HasEnded("1"))
}

func TestARunWaitsOnlyIfItsWorkerHasMissedNothing(t *testing.T) {
	h := claimed(t)
	h.must(h.Await(step("1", schemas.StepWait), dawn, 0))
	h.must(h.Await(step("2", schemas.StepSleep), dawn, time.Hour))
	require.Equal(t, schemas.RunWaiting, h.Release("", []string{"1", "2"}).Data.To)
	require.Equal(t, schemas.RunReady, h.Release("", nil).Data.To)
	h.must(h.Signal("step 1", payload, h.OpenStep("1")))
	require.Equal(t, schemas.RunReady, h.Release("", []string{"1", "2"}).Data.To)

	h.do(h.Release("", []string{"2"}))
	h.must(h.Signal("early", payload, nil))
	require.Equal(t, schemas.RunWaiting, h.Status)
	h.do(*h.Fire(dawn.Add(time.Hour)))
	require.Equal(t, schemas.RunReady, h.Status)
}

func TestAForkHasNoEarlySignalNoSandboxStepAndNoClaim(t *testing.T) {
	h := claimed(t)
	h.do(h.Bind(h.Checked(nil), schemas.RunSandbox{Name: "box", UID: "u", Sequence: 9, Spec: &schemas.Spec{Image: "tiny"}}))
	h.do(h.Bind(h.End(step("1", schemas.StepExec), payload, nil), schemas.RunSandbox{Name: "box", UID: "u", Spec: &schemas.Spec{Image: "tiny"}}))
	h.must(h.Begin(step("2", schemas.StepExec)))
	h.must(h.Begin(step("3", schemas.StepCall)))
	h.must(h.Signal("early", payload, nil))
	fork := &history{t: t}
	fork.must(h.Fork("other", "own", schemas.RunOrigin{Run: "run", UID: "uid"}, "copy"))
	require.Equal(t, []string{"secret", "own"}, fork.Secrets())
	require.Equal(t, &schemas.RunSandbox{Name: "copy", Spec: &schemas.Spec{Image: "tiny"}}, fork.Sandbox)
	require.True(t, fork.HasEnded("1"))
	require.Empty(t, fork.Signals)
	require.Len(t, fork.Open, 1)
	require.Zero(t, fork.Open[0].Epoch)
	require.NotZero(t, h.OpenStep("3").Epoch, "the origin is as it was")
}

// Nothing here compresses, and a sealed input is as large as its text can make it.
func TestTheLargestFoldFitsAMessage(t *testing.T) {
	random := rand.NewChaCha8([32]byte{})
	sealed := func(n int) *schemas.Payload {
		p := &schemas.Payload{Sealed: make([]byte, n)}
		_, _ = random.Read(p.Sealed)
		return p
	}
	name := func() string { return base64.RawURLEncoding.EncodeToString(sealed(96).Sealed) }
	h := claimed(t)
	for i := range run.MaxOpen {
		h.Open = append(h.Open, schemas.StepEvent{ID: fmt.Sprint(random.Uint64()%1e9, ".", i), Name: name(), Until: dawn.Add(time.Duration(random.Uint64() >> 8)), Input: *sealed(520)})
	}
	for range run.MaxSignals {
		h.Signals = append(h.Signals, schemas.Signal{Name: name(), Value: sealed(1053)})
	}
	for range run.MaxConditions {
		h.Conditions = append(h.Conditions, schemas.Declared{Name: name(), Condition: *sealed(1053)})
	}
	for range run.MaxSpans {
		h.Ended = append(h.Ended, schemas.Span{In: fmt.Sprint(random.Uint64() % 1e9), From: 1, To: int(random.Uint64() % 1e9)})
	}
	data, err := json.Marshal(h.State)
	require.NoError(t, err)
	enc, err := zstd.NewWriter(nil)
	require.NoError(t, err)
	require.Less(t, base64.StdEncoding.EncodedLen(len(enc.EncodeAll(data, nil))), 768<<10)

	for _, refusal := range []error{
		second(h.Begin(step("1", schemas.StepCall))), second(h.Signal("one more", payload, nil)),
		second(h.Declare(step("1", schemas.StepGoal), payload)), h.CheckPlace("1"),
	} {
		require.Equal(t, schemas.CodeTooLarge, schemas.CodeOf(refusal))
	}
}

func second(_ run.Change, err error) error { return err }

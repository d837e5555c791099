package display

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/schemas"
)

const hostile = "\x1b]0;title\a\r\n\t\u009b2J\u202e\xff"

func TestClean(t *testing.T) {
	assert.Equal(t, `\x1b]0;title\a\r\n\t\u009b2J\u202e\xff`, Clean(hostile))
	const plain = "naïve \"日本語\" a\\b 🙂 \ufffd"
	assert.Equal(t, plain, Clean(plain))
}

func TestCleanJSONKeepsTheValue(t *testing.T) {
	const raw = "{\"path\":\"é🙂\x7f\u009b2J\u202e\U000e0041\"}"
	clean := string(CleanJSON([]byte(raw)))
	assert.JSONEq(t, raw, clean)
	assert.Contains(t, clean, `é🙂\u007f\u009b2J\u202e\udb40\udc41`)
}

func TestServiceTextCannotControlTheTerminal(t *testing.T) {
	s := schemas.Sandbox{Name: hostile, State: hostile, Host: hostile, Detail: hostile, Labels: map[string]string{hostile: hostile}}
	const event = `{"specversion":"1.0","id":"1","source":"/sandstate/default/sandbox/web","type":"sandstate.sandbox.file_written",
		"formatversion":1,"sequence":"007","datacontenttype":"application/json","data":{"file":{"path":"/\u001b[2J\n","size":2048}}}`
	v := schemas.Volume{Name: hostile, State: hostile, Path: hostile, Detail: hostile}
	image := schemas.Image{Name: hostile, Origin: &schemas.Origin{Sandbox: hostile}}
	call, failure := schemas.Call{Kind: hostile, Name: hostile, Input: hostile, InputDigest: hostile}, &schemas.Failure{Message: hostile}
	step := schemas.Step{ID: hostile, Call: call, State: hostile, Outcome: schemas.Outcome{Result: schemas.Value(hostile)}}
	run := schemas.Run{
		Name: hostile, Workflow: hostile, State: hostile, Sandbox: hostile, Worker: hostile, Labels: s.Labels, Open: []schemas.Step{step},
		Origin: &schemas.RunOrigin{Run: hostile}, Input: step.Result, Outcome: schemas.Outcome{Result: step.Result, Failure: failure},
	}
	blocked := schemas.Run{Block: &schemas.Block{Reason: hostile, Detail: hostile, Step: hostile, Recorded: &call, Replayed: &call, Message: hostile}}
	entries := []schemas.Entry{
		{Run: hostile, Type: schemas.EventSettled, Actor: hostile, Snapshot: hostile, Step: &step},
		{Step: &schemas.Step{State: schemas.StepFailed, Outcome: schemas.Outcome{Failure: failure}}},
		{Step: &schemas.Step{Call: schemas.Call{Kind: schemas.StepExec}, Outcome: schemas.Outcome{Result: schemas.Value(`{"id":"p","exit_code":0,"stdout":"\u001b[2J\nx"}`)}}},
		{Type: schemas.EventClaimed, Worker: hostile},
		{Type: hostile, Signal: hostile, Actor: hostile, Waived: []string{hostile}, Conditions: []schemas.ConditionResult{{Kind: hostile, Name: hostile}}},
		{Block: blocked.Block},
	}
	var out strings.Builder
	for _, tc := range []struct {
		lines int
		write func() error
	}{
		{2, func() error { return Sandboxes(&out, []schemas.Sandbox{s}) }},
		{13, func() error { return Sandbox(&out, s) }},
		{1, func() error { return State(&out, s) }},
		{2, func() error {
			return Hosts(&out, []schemas.Host{{Name: hostile, Platform: schemas.Platform{Version: hostile}}})
		}},
		{2, func() error { return Processes(&out, []schemas.Process{{ID: hostile, Argv: []string{hostile}}}) }},
		{1, func() error { return Event(&out, []byte(event)) }},
		{6, func() error {
			return Lineage(&out, schemas.CheckpointList{Checkpoints: []schemas.Checkpoint{
				{Name: hostile, Comment: hostile, Damage: hostile}, {Name: "b", Verified: &schemas.Verification{Problem: hostile}},
			}})
		}},
		{3, func() error {
			return Rollback(&out, schemas.Rollback{Sandbox: s, Checkpoint: hostile, Undo: hostile, Boot: schemas.BootCold})
		}},
		{1, func() error { return Verification(&out, hostile, schemas.Verification{Checkpoint: hostile}) }},
		{1, func() error { return Change(&out, schemas.FileChange{Change: hostile, Path: hostile}) }},
		{2, func() error { return Volumes(&out, schemas.VolumeList{Volumes: []schemas.Volume{v}}) }},
		{8, func() error { return Volume(&out, v) }},
		{1, func() error { return VolumeState(&out, v) }},
		{2, func() error { return Images(&out, schemas.ImageList{Images: []schemas.Image{image}}) }},
		{1, func() error { return Committed(&out, image) }},
		{3, func() error {
			return Usage(&out, schemas.UsageList{Sandboxes: []schemas.Usage{{Name: hostile, Damage: hostile}}})
		}},
		{3, func() error { return Runs(&out, schemas.RunList{Runs: []schemas.Run{run, blocked}}) }},
		{14, func() error { return Run(&out, run) }},
		{10, func() error { return Run(&out, blocked) }},
		{1, func() error { return RunState(&out, run) }},
		{1, func() error { return RunState(&out, blocked) }},
		{7, func() error { return Timeline(&out, "", entries) }},
	} {
		out.Reset()
		require.NoError(t, tc.write())
		text := out.String()
		assert.Contains(t, text, `\x1b`)
		assert.Equal(t, tc.lines, strings.Count(text, "\n"), text)
		assert.True(t, utf8.ValidString(text))
		assert.False(t, strings.ContainsFunc(text, func(r rune) bool { return r != '\n' && !unicode.IsGraphic(r) }), "%q", text)
	}
}

func TestProgressInALogIsALineNowAndThen(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		p := NewProgress(&out)
		time.Sleep(frame / 2)
		p.Step("quick")
		time.Sleep(time.Second)
		p.Bytes("copying \x1b", 1<<20, 4<<20)
		time.Sleep(3 * time.Second)
		p.Bytes("copying \x1b", 3<<20, 4<<20)
		time.Sleep(5 * time.Second)
		p.Announce("building")
		time.Sleep(6 * time.Second)
		p.Close()
		time.Sleep(time.Minute)
		assert.Equal(t, "copying \\x1b: 1MiB of 4MiB\ncopying \\x1b: 3MiB of 4MiB\nbuilding\nbuilding (2s)\n", out.String())
	})
}

func TestProgressOnATerminalIsABarThatIsErased(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		p := NewProgress(&out)
		p.terminal = true
		p.Bytes("copying", 1<<20, 4<<20)
		time.Sleep(time.Second)
		p.Close()
		assert.Contains(t, out.String(), "\rcopying  25%")
		assert.NotContains(t, out.String(), "\n")
		assert.True(t, strings.HasSuffix(out.String(), "\r\x1b[K"))
	})
}

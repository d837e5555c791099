package test

import (
	"encoding/json"
	"errors"
	"io"
	"iter"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/client"
	"github.com/sandstate/sandstate/internal/protocol"
	"github.com/sandstate/sandstate/internal/schematest"
	"github.com/sandstate/sandstate/schemas"
)

// useTerminalsAndPorts sends each of their verbs, and makes a link.
func (b *box) useTerminalsAndPorts() {
	t, ctx := b.w.t, b.w.ctx
	server := shell(webServer)
	server.Terminal = &schemas.TerminalSize{}
	b.request(schemas.VerbResize, `{"id":"`+b.detach(server).ID()+`","rows":30,"cols":100}`)
	b.sh("until " + fetchPage + "; do sleep 0.1; done")
	conn, err := b.Dial(ctx, 8000)
	require.NoError(t, err)
	_, err = io.WriteString(conn, "GET / HTTP/1.0\r\n\r\n")
	require.NoError(t, err)
	page, err := io.ReadAll(conn)
	require.NoError(t, errors.Join(err, conn.Close()))
	require.Contains(t, string(page), "hello")
	link := decode[schemas.Preview](t, b.request(schemas.VerbPreview, `{"port":8000}`, schemas.HeaderActor, "tester"))
	require.NoError(t, b.RemovePreview(ctx, schemas.PreviewRemoveRequest{ID: link.ID}))
	_, err = b.Symlink(ctx, schemas.SymlinkRequest{Path: "link", Target: "file"})
	require.NoError(t, err)
}

// useRuns sends each verb of runs and workers.
func (w *world) useRuns(sandbox string) {
	t, ctx := w.t, w.ctx
	w.must("run", "start", "run", "flow", `{"n":1}`, "--sandbox", sandbox, "--label", "team=x")
	offered, err := w.client.Poll(ctx, []string{"flow"}, 1)
	require.NoError(t, err)
	require.Equal(t, []schemas.Offered{{Name: "run", Workflow: "flow"}}, offered)
	r := w.trip("run")
	claim := r.claim(time.Hour)
	require.NoError(t, errors.Join(claim.Renew(ctx), claim.Check(ctx)))
	_, err = claim.Finish(ctx, schemas.FinishRequest{ID: "1", Name: "doubtful", Unknown: true})
	requireCode(t, schemas.CodeInterrupted, err)
	w.must("run", "settle", "run", "1", "--fail", "it did not")
	claim = r.claim(time.Hour)
	_, err = claim.Release(ctx, schemas.ReleaseRequest{Block: "stuck"})
	require.NoError(t, err)
	w.must("run", "resume", "run")
	claim = r.claim(time.Hour)
	require.NoError(t, claim.Check(ctx))
	_, err = claim.Step(ctx, schemas.StepRequest{ID: "2", Kind: schemas.StepWait, Name: "go"})
	require.NoError(t, err)
	w.must("run", "signal", "run", "go", "null")
	_, err = claim.Complete(ctx, schemas.Report{Result: value(strings.Repeat("x", schemas.MaxPiece)), Steps: 2})
	require.NoError(t, err)
	for _, args := range []string{"show run", "ls", "fork run branch --at 1", "cancel branch", "rm branch"} {
		w.must(append([]string{"run"}, strings.Fields(args)...)...)
	}
	w.must("rm", "branch")
	require.NotEmpty(t, r.entries())
}

// useStoresAndDrives sends each of their verbs.
func (w *world) useStoresAndDrives() {
	for _, args := range []string{
		"store put notes a 1 --ttl 1h", "store append notes b 1", "store get notes b", "store ls notes --values", "store delete notes a",
		"store history notes a", "store ls", "store repair notes", "drive create shared", "cp /etc/passwd shared:a", "cp shared:a shared:b",
		"file mkdir shared:dir", "file chmod 600 shared:a", "file mv shared:a dir", "file ln dir shared:link", "file rm shared:b",
		"drive ls", "drive ls shared", "drive repair shared",
	} {
		w.must(strings.Fields(args)...)
	}
	require.NoError(w.t, failureOf(w.client.Store("notes").Info(w.ctx)))
	for _, events := range []iter.Seq2[json.RawMessage, error]{w.client.Store("notes").Events(w.ctx, 0), w.client.Drive("shared").Events(w.ctx, 0)} {
		for _, err := range events {
			require.NoError(w.t, err)
		}
	}
	w.must("store", "rm", "notes")
	w.must("drive", "rm", "shared")
}

func rootTarball(t *testing.T) string {
	dir := t.TempDir()
	out, err := exec.Command("tar", "-C", "/", "-chf", filepath.Join(dir, "root.tar"), "bin/true").CombinedOutput()
	require.NoError(t, err, "%s", out)
	return filepath.Join(dir, "root.tar")
}

// TestTrafficMatchesTheSchemas listens in on a life that uses every verb.
func TestTrafficMatchesTheSchemas(t *testing.T) {
	w := newWorld(t, 1)
	w.host("a")
	w.projector()
	tap, err := w.conn.SubscribeSync(">")
	require.NoError(t, err)
	require.NoError(t, tap.SetPendingLimits(-1, -1))

	b := w.create("web", schemas.CreateRequest{Labels: map[string]string{"team": "x"}})
	p := b.detach(schemas.ExecRequest{Argv: []string{"sh", "-c", `cat; printf '\377'; sleep 1000`}, OpenStdin: true})
	b.request(schemas.VerbStdin, `{"id":"`+p.ID()+`","data":"hi","eof":true}`)
	_, err = b.WriteFile(w.ctx, "file", strings.NewReader("\xff"), 0)
	require.NoError(t, err)
	_, err = b.ReadFile(w.ctx, "file", io.Discard)
	require.NoError(t, err)
	_, err = b.Stat(w.ctx, "file")
	require.NoError(t, err)
	b.useTerminalsAndPorts()
	w.useRuns("web")
	w.useStoresAndDrives()
	require.NoError(t, failureOf(b.keep("now")))
	require.NoError(t, failureOf(w.client.Store("kept").Get(w.ctx, schemas.StoreGetRequest{Key: "now"})))
	require.NoError(t, failureOf(b.recall("now")))
	killed, err := p.Kill(w.ctx, "KILL")
	require.NoError(t, err)
	_, err = p.Logs(w.ctx, schemas.Cursor{}, client.Streams{})
	require.NoError(t, err)
	killed, err = b.Process(killed.ID).Wait(w.ctx)
	require.NoError(t, err)
	require.Equal(t, 137, *killed.ExitCode)
	for _, args := range []string{
		"file mkdir web:dir", "file ls web:", "file chmod 700 web:dir", "file mv web:dir web:moved", "file rm -r web:moved",
		"set web --idle 1h", "hold web 1m", "hold web off", "preview web --list",
		"move web --host a", "quota set --sandboxes 9 --stored 1T", "quota", "audit verify",
		"ps web", "ls", "hosts", "checkpoint create web one", "checkpoint ls web", "diff web one", "verify web", "rollback web one",
		"checkpoint rm web one", "fork web child", "rm child", "image commit mine web", "image ls", "pause web", "resume web", "stop web",
		"volume create data --size 16m", "volume attach data web:/data", "volume grow data 32m", "volume detach data web",
		"volume ls", "volume get data", "volume repair data", "volume rm data", "usage", "gc", "repair web", "get web", "events web", "drain a", "undrain a",
	} {
		w.must(strings.Fields(args)...)
	}

	w.must("image", "import", "imported", rootTarball(t))
	w.must("image", "get", "mine")
	w.must("image", "rm", "mine")

	// Published commands that leave no event leave a notice.
	notices, err := w.conn.SubscribeSync("sandstate.notice.>")
	require.NoError(t, err)
	for verb, want := range map[string]string{schemas.VerbPause: schemas.NoticeUnchanged, schemas.VerbCreate: schemas.NoticeRejected} {
		require.NoError(t, w.conn.PublishMsg(&nats.Msg{Subject: b.address.CommandSubject(verb), Header: nats.Header{"Request-Id": {"mine"}}}))
		m, err := notices.NextMsgWithContext(w.ctx)
		require.NoError(t, err)
		require.Equal(t, b.address.NoticeSubject(want), m.Subject)
		var notice schemas.Notice
		require.NoError(t, json.Unmarshal(m.Data, &notice))
		require.Equal(t, "mine", notice.RequestID)
	}
	b.remove()

	answered, asked := map[string]bool{}, map[string][2]string{}
	var feed []event
	for len(feed) == 0 || feed[len(feed)-1].Type != schemas.EventDeleted || !answered["sandbox rm"] {
		m, err := tap.NextMsgWithContext(w.ctx)
		require.NoError(t, err)
		tokens := strings.Split(m.Subject, ".")
		switch command, isReply := asked[m.Subject]; {
		case isReply:
			require.NoError(t, schematest.ValidateReply(command[0], command[1], m.Data))
			answered[command[0]+" "+command[1]] = true
		case strings.HasPrefix(m.Subject, "sandstate.cmd."):
			asked[m.Reply] = [2]string{tokens[3], tokens[len(tokens)-1]}
			require.NoError(t, schematest.ValidateRequest(tokens[3], tokens[len(tokens)-1], m.Data))
		case strings.HasPrefix(m.Subject, "sandstate.evt.default.sandbox.web."):
			feed = append(feed, decodeEvent(t, m.Data))
		case strings.HasPrefix(m.Subject, "sandstate.evt."):
			require.NoError(t, schematest.ValidateEvent(m.Data))
		case strings.HasPrefix(m.Subject, "sandstate.notice."):
			require.NoError(t, schematest.ValidateNotice(m.Data))
		case strings.HasPrefix(m.Subject, "$KV."+schemas.SandboxBucket):
			require.NoError(t, schematest.ValidateSandbox(m.Data))
		}
	}
	for _, v := range protocol.Verbs {
		assert.True(t, answered[v.Kind+" "+v.Name], "%s %s was not used", v.Kind, v.Name)
	}
	require.Equal(t, b.history(), feed)
	for _, e := range feed {
		require.NotEmpty(t, e.RequestID, e.Type)
		require.NotEmpty(t, e.Actor, e.Type)
	}
}

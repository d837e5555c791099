package test

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/client"
	"github.com/sandstate/sandstate/internal/logtest"
	"github.com/sandstate/sandstate/internal/protocol"
	"github.com/sandstate/sandstate/schemas"
	"github.com/sandstate/sandstate/workflow"
)

// tenantWorld has the operator, the user of namespace acme and its subscriber, each
// with just what `grants` prints.
func tenantWorld(t *testing.T) *world {
	t.Parallel()
	grants := func(args ...string) string {
		out, err := exec.Command(cli, append([]string{"grants", "-n", "acme"}, args...)...).CombinedOutput()
		require.NoError(t, err, "%s", out)
		return string(out)
	}
	w := newEmptyWorld(t, 1, fmt.Sprintf(`no_auth_user: operator
accounts {
  SANDSTATE {
    jetstream: enabled
    users: [{user: operator, password: secret}, {user: acme, password: secret
      %s}]
    %s}
  ACME {
    users: [{user: billing, password: secret
      %s}]
    %s}
}`, grants(), grants("--role", "events", "--export-to", "ACME"), grants("--role", "events"), grants("--role", "events", "--import-from", "SANDSTATE")))
	w.must("init", "--images", "tiny")
	return w
}

// as returns the world as a user of acme sees it.
func (w *world) as(user string) *world {
	own := *w
	own.env = []string{"NATS_USER=" + user, "NATS_PASSWORD=secret", "SANDSTATE_NAMESPACE=acme"}
	var err error
	own.conn, err = nats.Connect(w.url, nats.UserInfo(user, "secret"), nats.CustomInboxPrefix(schemas.InboxPrefix("acme")),
		nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}))
	require.NoError(w.t, err)
	w.t.Cleanup(own.conn.Close)
	own.js, err = jetstream.NewWithAPIPrefix(own.conn, "SANDSTATE.API")
	require.NoError(w.t, err)
	own.client, err = client.New(own.conn, client.WithNamespace("acme"))
	require.NoError(w.t, err)
	return &own
}

// requireDenied checks that the server has refused the last use of a subject.
func (w *world) requireDenied(subject string) {
	w.t.Helper()
	require.NoError(w.t, w.conn.Flush())
	require.ErrorIs(w.t, w.conn.LastError(), nats.ErrPermissionViolation, subject)
	require.ErrorContains(w.t, w.conn.LastError(), fmt.Sprintf("%q", subject))
}

func TestATenantDoesItsWholeJobAndReachesNoOther(t *testing.T) {
	w := tenantWorld(t)
	w.host("a")
	w.projector()
	for name, namespace := range map[string]string{"acme": "acme", "theirs": "default"} {
		_, err := w.js.CreateConsumer(w.ctx, schemas.FeedStream, jetstream.ConsumerConfig{Durable: name, FilterSubject: "sandstate.evt." + namespace + ".>"})
		require.NoError(t, err)
	}
	theirs := w.create("theirs", schemas.CreateRequest{})
	theirs.sh("echo private >file")
	for _, args := range []string{"checkpoint create theirs one", "image commit theirs theirs", "volume create theirs --size 16m", "drive create theirs", "store put theirs key private", "pause theirs"} {
		w.must(strings.Fields(args)...)
	}
	before := w.must("audit", "head")
	user, subscriber := w.as("acme"), w.as("billing")

	t.Log("the user's whole job")
	live, err := user.conn.SubscribeSync("sandstate.evt.acme.sandbox.*.created")
	require.NoError(t, err)
	for _, args := range []string{
		"volume create data --size 16m", "drive create shared", "create web --image tiny --memory 256m --volume data:/data --drive shared:/shared --store notes",
		"exec web -- touch /shared/file", "cp " + w.configs[0] + " web:/data/file", "store put notes key mine", "checkpoint create web one", "pause web",
		"rollback web one", "image commit gold web", "ls", "get web", "events web", "usage", "quota", "hosts",
	} {
		user.must(strings.Fields(args)...)
	}
	flow := workflow.New("flow", func(ctx context.Context, _ int) (string, error) {
		out, err := workflow.Exec(ctx, "list", shell("ls /shared"))
		return out.Stdout, err
	})
	listed, err := flow.Run(w.ctx, user.client, "run", 0, workflow.InSandbox("web"))
	require.NoError(t, err)
	require.Equal(t, "file\n", listed)
	user.must("audit", "verify", "--head", user.keep("audit", "head"))
	require.NotContains(t, user.must("audit", "export"), "theirs")
	announced, err := live.NextMsgWithContext(w.ctx)
	require.NoError(t, err)
	require.False(t, protocol.MayReply("acme", announced.Reply), "a tenant can see the projector's inbox, and must not have a host write there")
	require.NoError(t, user.conn.LastError())

	t.Log("the subscriber's whole job")
	consumer, err := subscriber.js.Consumer(w.ctx, schemas.FeedStream, "acme")
	require.NoError(t, err)
	batch, err := consumer.Fetch(3)
	require.NoError(t, err)
	for m := range batch.Messages() {
		require.True(t, strings.HasPrefix(m.Subject(), "sandstate.evt.acme."), m.Subject())
		require.NoError(t, m.DoubleAck(w.ctx))
	}
	info, err := consumer.Info(w.ctx)
	require.NoError(t, errors.Join(err, batch.Error()))
	require.EqualValues(t, 3, info.AckFloor.Consumer)

	for _, tenant := range []*world{user, subscriber} {
		tenant.requireClosedRoutes()
	}
	user.requireNamesStayInside(theirs.get().Snapshot.Manifest)
	w.requireRepliesStayInside(user, subscriber, theirs)
	require.Equal(t, before, w.must("audit", "head"), "nothing has been added to the other namespace's log")
}

func TestATenantIsToldWhyItGetsNoTrail(t *testing.T) {
	skipIfShort(t)
	user := tenantWorld(t).as("acme")
	user.refused("no sandstate host is running", "audit", "head")
	user.refused("no sandstate host is running", "audit", "verify")
	user.refused("is for operators", "-n", schemas.SystemNamespace, "audit", "export")
}

func (w *world) requireClosedRoutes() {
	for _, subject := range []string{
		"sandstate.cmd.default.sandbox.theirs.rm", "sandstate.cmd._system.quota.acme.set", "sandstate.cmd._system.host.a.drain", "sandstate.cmd.acme.storage.all.gc",
		"sandstate.log.acme.sandbox.web", "sandstate.evt.acme.sandbox.web.paused", "sandstate.seal.acme", "sandstate.signer.default", "sandstate.host.any.default.sandbox.theirs.rm",
		"$JS.API.DIRECT.GET.SANDSTATE_LOG", "$JS.API.DIRECT.GET." + blobStream, "$JS.API.STREAM.MSG.GET.SANDSTATE_LOG", "$JS.API.STREAM.INFO.SANDSTATE_FEED",
		"$JS.API.CONSUMER.MSG.NEXT.SANDSTATE_FEED.theirs", "$JS.API.CONSUMER.CREATE.SANDSTATE_FEED.theirs.sandstate.evt.acme.all",
		"$JS.API.CONSUMER.CREATE.SANDSTATE_FEED.acme.sandstate.evt.acme.all", "$KV.sandstate-sandboxes.acme.web", "$SRV.PING.sandstate",
	} {
		require.NoError(w.t, w.conn.Publish(subject, nil))
		w.requireDenied(subject)
	}
	for _, subject := range []string{
		">", "_INBOX.>", schemas.InboxPrefix("default") + ".>", schemas.InboxPrefix("*") + ".>", "sandstate.evt.>", "sandstate.evt.*.sandbox.>", "sandstate.notice.default.>",
		"sandstate.cmd.acme.>", "sandstate.log.>", "$KV.>", "$O.>", "sandstate.gateway.url",
	} {
		require.NoError(w.t, failureOf(w.conn.SubscribeSync(subject)))
		w.requireDenied(subject)
	}
}

func (w *world) requireNamesStayInside(object string) {
	for _, name := range []string{"theirs", "default.theirs", "default/theirs", "../default/theirs", "default.image.theirs", "*", object} {
		for subject, body := range map[string]string{
			"sandbox.a.create": `{"image":%q}`, "sandbox.b.create": `{"image":"tiny","volumes":[{"volume":%q,"path":"/v"}]}`,
			"sandbox.c.create": `{"image":"tiny","drives":[{"drive":%q,"path":"/d"}]}`, "sandbox.web.rollback": `{"checkpoint":%q}`,
			"sandbox.web.fork": `{"names":["d"],"at":%q}`, "sandbox.web.diff": `{"checkpoint":%q}`, "sandbox.web.verify": `{"checkpoint":%q}`,
			"image.e.commit": `{"sandbox":%q}`, "sandbox.web.logs": `{"id":%q}`,
		} {
			err := failure(w.t, w.request("sandstate.cmd.acme."+subject, fmt.Sprintf(body, name)))
			require.Contains(w.t, []schemas.Code{schemas.CodeNotFound, schemas.CodeInvalid}, schemas.CodeOf(err), "%s %s: %v", subject, name, err)
		}
	}
	w.refused("not_found", "store", "get", "theirs", "key")
	w.refused("permissions", "-n", "default", "ls")
}

// requireRepliesStayInside has each tenant ask for all that it may, to be answered where that would do harm.
func (w *world) requireRepliesStayInside(user, subscriber *world, theirs *box) {
	foreign := schemas.InboxPrefix("default") + ".guess"
	inbox, err := w.conn.SubscribeSync(foreign)
	require.NoError(w.t, errors.Join(err, w.conn.Flush()))
	for _, reply := range []string{theirs.address.LogSubject(), theirs.address.CommandSubject(schemas.VerbRemove), "$KV.sandstate-sandboxes.default.theirs", foreign} {
		require.NoError(w.t, user.conn.PublishRequest("sandstate.cmd.acme.sandbox.web.get", reply, nil))
		require.NoError(w.t, user.conn.PublishRequest(schemas.PingSubject("acme"), reply, nil))
		for _, subject := range []string{"SANDSTATE.API.CONSUMER.INFO.SANDSTATE_FEED.acme", "SANDSTATE.API.CONSUMER.MSG.NEXT.SANDSTATE_FEED.acme", "$JS.ACK.SANDSTATE_FEED.acme.1.1.1.1.0"} {
			require.NoError(w.t, subscriber.conn.PublishRequest(subject, reply, nil))
		}
	}
	// Each of these is answered after all the above.
	user.box("web").get()
	require.NoError(w.t, failureOf(user.conn.Request(schemas.PingSubject("acme"), nil, patience)))
	require.NoError(w.t, failureOf(subscriber.js.Consumer(w.ctx, schemas.FeedStream, "acme")))
	require.NoError(w.t, w.conn.Flush())
	require.ErrorIs(w.t, failureOf(inbox.NextMsg(time.Nanosecond)), nats.ErrTimeout)
	for _, m := range logtest.Messages(w.t, w.js, "KV_"+schemas.SandboxBucket) {
		require.Contains(w.t, string(m.Data), `"namespace":"`+strings.Split(m.Subject, ".")[2]+`"`)
	}
}

package service

import (
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/internal/protocol"
	"github.com/sandstate/sandstate/schemas"
)

func message(verb, body string, header nats.Header) *nats.Msg {
	return &nats.Msg{Subject: "sandstate.cmd.default.sandbox.web." + verb, Data: []byte(body), Header: header}
}

// Digests are stored, so a retry across an upgrade needs them to stay as they are.
func TestDigestIsOfTheCanonicalRequest(t *testing.T) {
	for _, c := range [][3]string{
		{"create", "\ufeff" + `{"memory":"1g", "cpus":1}`, `{"image":"base","cpus":1,"memory":1073741824,"disk":10737418240,"durability":"step"}`},
		{"create", `{"memory":"1g","cpus":1,"idle":"300s","egress":"none"}`, `{"image":"base","cpus":1,"memory":1073741824,"disk":10737418240,"durability":"step","egress":"none"}`},
		{"exec", `{"timeout":90,"stdin":"hi","env":{"b":"","a":"<"},"argv":["ls"]}`, `{"argv":["ls"],"env":{"a":"<","b":""},"stdin_base64":"aGk=","timeout":"1m30s"}`},
		{"write", `{"transfer":"t","offset":1,"path":"f","data":"hi"}`, `{"path":"f","data_base64":"aGk=","offset":1}`},
		{"kill", `{"id":"p1"}`, `{"id":"p1","signal":"15"}`},
		{"resume", `{"cold":true}`, `{"cold":true}`},
		{"pause", ``, `{}`},
	} {
		parsed, err := parse(message(c[0], c[1], nil), commandPrefix)
		require.NoError(t, err)
		require.Equal(t, hash([]byte(c[2])), parsed.digest, c[0])
	}
	require.Equal(t, "44136fa355b3678a1146ad16f7e8649e", hash([]byte("{}")))
}

func TestEveryVerbHasAHandler(t *testing.T) {
	for _, v := range protocol.Verbs {
		if v.Kind == schemas.KindSandbox && v.Name != schemas.VerbList && v.Name != schemas.VerbGet && v.Name != schemas.VerbEvents {
			require.NotNil(t, handlerOf(v.Name).fromLog, v.Name)
		}
	}
}

func TestHeaders(t *testing.T) {
	c, err := parse(message("pause", "", nats.Header{"IDEMPOTENCY-KEY": {" k "}, "actor": {"Zoë"}, headerWakes: {"9"}}), commandPrefix)
	require.NoError(t, err)
	require.Equal(t, []any{"k", "k", "Zoë", uint64(0)}, []any{c.key, c.requestID, c.actor, c.wakes})
	for _, header := range []nats.Header{{"Actor": {"a\x1b[2J"}}, {"Actor": {"\xff"}}, {"Idempotency-Key": {"a"}, "idempotency-key": {"b"}}} {
		_, err := parse(message("pause", "", header), commandPrefix)
		require.Equal(t, schemas.CodeInvalid, schemas.CodeOf(err), header)
	}
}

func TestOneSandboxCannotCrowdOutTheRest(t *testing.T) {
	f := newInFlight()
	enter := func(name, verb, reply string) (func(), error) {
		_, leave, err := f.enter(t.Context(), &nats.Msg{Subject: name + verb, Reply: reply}, &command{address: schemas.Address{Name: name}, verb: verb})
		return leave, err
	}
	leave, err := enter("busy", "wait", "inbox")
	require.NoError(t, err)
	_, err = enter("busy", "wait", "inbox")
	require.ErrorIs(t, err, errRepeat)
	for range maxPerSandbox - 1 {
		_, err = enter("busy", "wait", "")
		require.NoError(t, err)
	}
	_, err = enter("busy", "wait", "")
	require.ErrorIs(t, err, errBusy)
	leave()
	for _, c := range [][2]string{{"busy", "wait"}, {"busy", "rm"}, {"other", "wait"}} {
		_, err = enter(c[0], c[1], "inbox")
		require.NoError(t, err, c)
	}
}

func TestArgumentsInAListAreBounded(t *testing.T) {
	require.Equal(t, []string{"ls", "-l"}, cutArgv([]string{"ls", "-l"}))
	for _, argv := range [][]string{{strings.Repeat("é", 5000)}, {"a", strings.Repeat("\x01", 1000)}, make([]string, 5000)} {
		data, err := protocol.Marshal(cutArgv(argv))
		require.NoError(t, err)
		require.InDelta(t, maxArgv, len(data), 10)
		require.True(t, strings.HasSuffix(string(data), `…"]`))
	}
}

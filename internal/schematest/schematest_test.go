package schematest_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/internal/schematest"
)

const (
	sandbox = `{"namespace":"default","name":"web","uid":"u","state":"paused","host":"","sequence":3,"labels":{},"image":"base",
		"cpus":1,"memory":1024,"disk":2048,"durability":"step","created_at":"2026-01-02T03:04:05Z","updated_at":"2026-01-02T03:04:05.5Z"}`
	event = `{"specversion":"1.0","id":"i","source":"/sandstate/default/sandbox/web","type":"sandstate.sandbox.deleted","subject":"web",
		"datacontenttype":"application/json","time":"2026-01-02T03:04:05Z","formatversion":1,"sequence":"00000000000000000001",
		"data":{"uid":"u","from":"paused","to":"deleted","reason":"requested","cpus":1,"memory":1024,"labels":{}}}`
)

func TestEachMistakeInAValidDocumentIsRefused(t *testing.T) {
	request := func(verb string) func([]byte) error {
		return func(body []byte) error { return schematest.ValidateRequest("sandbox", verb, body) }
	}
	reply := func(verb string) func([]byte) error {
		return func(body []byte) error { return schematest.ValidateReply("sandbox", verb, body) }
	}
	for name, c := range map[string]struct {
		validate func([]byte) error
		valid    string
		mistakes [][2]string
	}{
		"empty":  {request("pause"), ``, [][2]string{{``, `{"x":1}`}, {``, `[]`}, {``, `{`}}},
		"create": {request("create"), `{"memory":"2G","disk":4096}`, [][2]string{{`disk`, `disc`}, {`4096`, `-1`}, {`"2G"`, `true`}}},
		"exec":   {request("exec"), `{"argv":["ls"],"timeout":1.5,"stdin_base64":"AA=="}`, [][2]string{{`"argv":["ls"],`, ``}, {`"ls"`, `1`}}},
		"error":  {reply("exec"), `{"error":{"code":"invalid","message":"m"}}`, [][2]string{{`invalid`, `oops`}, {`"m"`, `"m","x":1`}}},
		"get":    {reply("get"), sandbox, [][2]string{{`1024`, `"1k"`}, {`paused`, `asleep`}, {`"host":"",`, ``}, {`05Z`, `05`}}},
		"list":   {reply("list"), `{"sandboxes":[` + sandbox + `]}`, [][2]string{{`[` + sandbox + `]`, `null`}, {`"uid"`, `"x":1,"uid"`}}},
		"events": {reply("events"), `{"events":[` + event + `],"next":1,"more":false}`, [][2]string{{`"uid"`, `"x":1,"uid"`}}},
		"kv":     {schematest.ValidateSandbox, sandbox, [][2]string{{`{}`, `null`}, {`"uid"`, `"x":1,"uid"`}}},
		"notice": {schematest.ValidateNotice, `{"verb":"pause","requestid":"r"}`, [][2]string{{`verb`, `verbs`}}},
		"event": {schematest.ValidateEvent, event, [][2]string{
			{`"cpus":1,`, ``}, {`x.deleted`, `x.vanished`}, {`x.deleted`, `x.recovered`}, {`.sandbox.`, `.volume.`},
			{`00000000000000000001`, `1`}, {`"id"`, `"x":1,"id"`}, {`sandstate.sandbox.`, ``},
		}},
	} {
		t.Run(name, func(t *testing.T) {
			require.NoError(t, c.validate([]byte(c.valid)))
			for _, m := range c.mistakes {
				require.Error(t, c.validate([]byte(strings.Replace(c.valid, m[0], m[1], 1))), "%s for %s", m[1], m[0])
			}
		})
	}
}

func TestAnUnknownVerbCanOnlyFail(t *testing.T) {
	require.ErrorContains(t, schematest.ValidateRequest("sandbox", "fly", nil), "no schema")
	require.ErrorContains(t, schematest.ValidateReply("sandbox", "fly", []byte(`{}`)), "no schema")
	require.NoError(t, schematest.ValidateReply("sandbox", "fly", []byte(`{"error":{"code":"invalid","message":"m"}}`)))
}

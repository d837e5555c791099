package protocol_test

import (
	"cmp"
	"fmt"
	"reflect"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/internal/protocol"
	"github.com/sandstate/sandstate/internal/schematest"
	"github.com/sandstate/sandstate/schemas"
)

func accept(t *testing.T, verb, body string) (any, error) {
	v, ok := protocol.Lookup(schemas.KindSandbox, verb)
	require.True(t, ok, verb)
	request := reflect.New(v.Request).Interface()
	if err := protocol.Decode([]byte(body), request); err != nil {
		return nil, err
	}
	return request, protocol.Normalize(request)
}

func TestTwoSpellingsOfARequestComeOutEqual(t *testing.T) {
	for _, c := range [][3]string{
		{"create", ``, `{"image":"base","cpus":1,"memory":"1G","disk":10737418240,"durability":" Step"}`},
		{"create", `{"memory":"129m"}`, `{"memory":134217729}`},
		{"list", ``, `{"limit":100000}`},
		{"events", `{"wait":90}`, `{"wait":"1m30s","limit":500}`},
		{"exec", `{"argv":["cat"],"stdin":"hi"}`, `{"argv":["cat"],"stdin_base64":"aGk="}`},
		{"kill", `{"id":"p1"}`, `{"id":"p1","signal":"-sigterm"}`},
		{"kill", `{"id":"p1","signal":"KILL"}`, `{"id":"p1","signal":"9"}`},
		{"stdin", `{"id":"p1","data":"hi"}`, `{"id":"p1","data_base64":"aGk="}`},
		{"write", `{"path":"/f","data":"hi"}`, `{"path":"/f","data_base64":"aGk="}`},
		{"read", `{"path":"/f"}`, `{"path":"/f","limit":524288}`},
	} {
		first, err := accept(t, c[0], c[1])
		require.NoError(t, err)
		second, err := accept(t, c[0], c[2])
		require.NoError(t, err)
		require.Equal(t, first, second)
		require.NoError(t, cmp.Or(protocol.Normalize(second), schematest.ValidateRequest(schemas.KindSandbox, c[0], []byte(c[2]))))
		require.Equal(t, first, second, "normalizing again changes nothing")
	}
}

func TestABadValueIsRefusedWithItsCause(t *testing.T) {
	for _, c := range [][3]string{
		{"create", `{"cpus":-1}`, "cpus"}, {"create", `{"cpus":1.5}`, "whole number"}, {"create", `{"memory":512}`, "give a unit"},
		{"create", `{"durability":"often"}`, "often"}, {"create", `{"image":"a/b"}`, "image name"}, {"create", `{"host":"a.b"}`, "host name"},
		{"create", `{"labels":{"a=b":""}}`, "a=b"}, {"create", `{"labels":{"a":"\u001b"}}`, "control"},
		{"create", `{"env":{"A=B":""}}`, "A=B"}, {"create", `{"env":{"A":"\u0000"}}`, "NUL"},
		{"resume", `{"host":"*"}`, "host name"}, {"list", `{"limit":-1}`, "negative"}, {"events", `{"after":-1}`, "after"},
		{"exec", ``, "argv"}, {"exec", `{"argv":[""]}`, "argv"}, {"exec", `{"argv":["a\u0000"]}`, "NUL"}, {"exec", `{"argv":["a"],"cwd":"\u0000"}`, "NUL"},
		{"exec", `{"argv":["a"],"stream":true,"detach":true}`, "exclude"}, {"exec", `{"argv":["a"],"open_stdin":true}`, "open_stdin"},
		{"exec", `{"argv":["a"],"stdin":"a","stdin_base64":"YQ=="}`, "not both"},
		{"logs", `{"id":"p1","cursor":{"stderr":-1}}`, "negative"}, {"wait", ``, "id must"}, {"wait", `{"id":"../x"}`, "process name"},
		{"kill", `{"id":"p1","signal":"0"}`, "not a signal"}, {"kill", `{"id":"p1","signal":"65"}`, "not a signal"}, {"kill", `{"id":"p1","signal":"DIE"}`, "DIE"},
		{"stdin", `{"id":"p1","offset":-1}`, "negative"}, {"write", ``, "path is missing"}, {"write", `{"path":"/f","mode":4096}`, "permission"},
		{"write", `{"path":"/f","more":true}`, "transfer is missing"}, {"read", `{"path":"/d","tar":true}`, "transfer is missing"},
	} {
		_, err := accept(t, c[0], c[1])
		require.ErrorContains(t, err, c[2], c[1])
		require.Equal(t, schemas.CodeInvalid, schemas.CodeOf(err), c[1])
	}
	for _, size := range []string{`"1025G"`, `9223372036854775807`} {
		_, err := accept(t, "create", `{"disk":`+size+`}`)
		require.Equal(t, schemas.CodeNoCapacity, schemas.CodeOf(err))
	}
}

func TestEachLimitAdmitsItsOwnValueAndNoMore(t *testing.T) {
	text := func(n int) string { return strings.Repeat("x", n) }
	pairs := func(n int) string {
		var all []string
		for i := range n {
			all = append(all, fmt.Sprintf(`"k%d":""`, i))
		}
		return strings.Join(all, ",")
	}
	for _, c := range []struct {
		verb, body string
		fill       func(int) string
		limit      int
	}{
		{"create", `{"labels":{%s}}`, pairs, 64},
		{"create", `{"labels":{"k":"%s"}}`, text, 256},
		{"create", `{"env":{%s}}`, pairs, 256},
		{"create", `{"env":{"%s":""}}`, text, 256},
		{"create", `{"env":{"K":"%s"}}`, text, 128<<10 - 3},
		{"exec", `{"argv":["%s"]}`, text, 128<<10 - 1},
		{"exec", `{"argv":["ab","%s","%[1]s"],"env":{"K":"v"}}`, text, 128<<10 - 2},
		{"exec", `{"argv":["a"%s]}`, func(n int) string { return strings.Repeat(`,""`, n-1) }, 16 << 10},
		{"write", `{"path":"%s"}`, text, 4095},
		{"write", `{"path":"/f","data":"%s"}`, text, schemas.MaxPiece},
	} {
		_, err := accept(t, c.verb, fmt.Sprintf(c.body, c.fill(c.limit)))
		require.NoError(t, err, c.body)
		_, err = accept(t, c.verb, fmt.Sprintf(c.body, c.fill(c.limit+1)))
		require.Equal(t, schemas.CodeTooLarge, schemas.CodeOf(err), c.body)
	}
}

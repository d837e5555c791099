package storecli

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/schemas"
)

func TestOnlyAPipeGetsBytesThatATerminalWouldActOn(t *testing.T) {
	const hostile = "é\x1b]0;title\a\r\u009b\u202e\xff\tend"
	e := schemas.StoreEntry{Key: hostile, Type: schemas.EntryValue, ValueBase64: []byte(hostile)}
	var pipe, terminal strings.Builder
	require.NoError(t, Env{Stdout: &pipe}.value(e, ""))
	require.Equal(t, hostile, pipe.String())
	env := Env{Stdout: &terminal, Terminal: true}
	require.NoError(t, env.value(e, ""))
	require.NoError(t, env.changed(e, nil))
	require.Equal(t, `é\x1b]0;title\a\r\u009b\u202e\xff`+"\tend\n"+`é\x1b]0;title\a\r\u009b\u202e\xff\tend is written, at revision 0`+"\n", terminal.String())
}

func TestAnActorCannotPassForASandbox(t *testing.T) {
	require.Equal(t, "sandbox/web", author(schemas.StoreEntry{Actor: "sandbox/web", Sandbox: &schemas.Writer{Name: "web"}}))
	require.Equal(t, `"sandbox/web"`, author(schemas.StoreEntry{Actor: "sandbox/web"}))
	require.Equal(t, `""`, author(schemas.StoreEntry{}), "or the value would stand in its place")
}

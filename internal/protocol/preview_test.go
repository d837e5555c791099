package protocol_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/internal/protocol"
	"github.com/sandstate/sandstate/schemas"
)

func TestGatewayURLIsSpeltAsABrowserWould(t *testing.T) {
	for typed, want := range map[string]string{
		"preview.example.com":               "https://preview.example.com",
		" HTTPS://*.Preview.Example.:443/ ": "https://preview.example",
		"http://example.com:80":             "http://example.com",
		"127.0.0.1:7380":                    "http://localhost:7380",
		"http://[::1]:07380/":               "http://localhost:7380",
		"dev.localhost:81":                  "http://dev.localhost:81",
	} {
		got, err := protocol.ParseGateway(typed)
		require.NoError(t, err, typed)
		assert.Equal(t, want, got.String())
	}
	for _, typed := range []string{"", "10.0.0.5:80", "ftp://a.b", "https://a.b/path", "a.b:0", "a.b:x", "u:p@a.b", "a b", "a.b\n\x1b", "a..b"} {
		_, err := protocol.ParseGateway(typed)
		assert.Equal(t, schemas.CodeInvalid, schemas.CodeOf(err), typed)
	}
}

func TestSubdomainIsOneDNSLabelOfItsOwn(t *testing.T) {
	seen := map[string]bool{}
	for i, name := range []string{"Web", "web", "xn--web", "a_-_", strings.Repeat("a", schemas.MaxName)} {
		for _, port := range []int{1, 65535} {
			label := protocol.Subdomain(name, strings.Repeat("u", i), port)
			assert.Regexp(t, `^[a-z0-9]+(-[a-z0-9]+)+$`, label)
			assert.LessOrEqual(t, len(label), 63)
			assert.False(t, seen[label], label)
			seen[label] = true
		}
	}
}

func TestTokenNamesOnlyAWellFormedSandbox(t *testing.T) {
	web := schemas.Address{Namespace: "team", Kind: schemas.KindSandbox, Name: "web"}
	got, ok := protocol.TokenSandbox(protocol.NewToken(web))
	require.True(t, ok)
	require.Equal(t, web, got)
	for _, token := range []string{"", "a.b", "a.b.", "*.b.c", "a.>.c", "a.b.c.d", "a.b c.d"} {
		_, ok := protocol.TokenSandbox(token)
		assert.False(t, ok, token)
	}
}

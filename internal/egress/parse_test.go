package egress_test

import (
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/sandstate/sandstate/internal/egress"
	"github.com/sandstate/sandstate/schemas"
)

func TestMain(m *testing.M) {
	_, _ = flag.Set("rapid.seed", "1"), flag.Set("rapid.checks", "1000") // defaults, which the command line overrides
	os.Exit(m.Run())
}

func parse(t require.TestingT, text string) egress.Policy {
	policy, err := egress.Parse(schemas.Egress(text))
	require.NoError(t, err, text)
	return policy
}

func TestTypedVariantsHaveOneForm(t *testing.T) {
	for typed, want := range map[string]schemas.Egress{
		"": "none", " None ": "none", "none,none,": "none", "OPEN": "open", "open:443": "open:443",
		"0.0.0.0/0":                          "open",
		"GitHub.com., *.NPMjs.org ,":         "*.npmjs.org,github.com",
		"b.org a.org\tb.org\n":               "a.org,b.org",
		"a.org:443,a.org.:0080,a.org":        "a.org,a.org:80,a.org:443",
		"a.org,10.1.2.3/32,open,10.0.0.0/8":  "open,10.0.0.0/8,10.1.2.3,a.org",
		"10.0.0.0/8:5432":                    "10.0.0.0/8:5432",
		"https://PyPI.org/":                  "pypi.org:443",
		"http://a.org,https://a.org:8443":    "a.org:80,a.org:8443",
		"host.sandstate.internal:8080":       "127.0.0.1:8080",
		"198.19.254.1":                       "127.0.0.1",
		"*.corp,_srv.a.org,xn--bcher-kva.de": "*.corp,_srv.a.org,xn--bcher-kva.de",
	} {
		require.Equal(t, want, parse(t, typed).Canonical(), "%q", typed)
	}
}

func TestMistakesAreNamed(t *testing.T) {
	for typed, want := range map[string]string{
		" , ": "no entries", "none,a.org": "cannot be part of a list", "opne": "not none, open, or a full name",
		"*": "use open", "a.*.org": "*.example.com", "*a.org": "*.example.com", ".a.org": "*.example.com", "*.": "use open",
		"localhost:80": "127.0.0.1", "bücher.de": "xn--", "a..org": "not a valid name", "a;b.org": "not a valid name", ":80": "not a valid name",
		"a.org:0": "1 to 65535", "a.org:65536": "1 to 65535", "a.org:80-90": "1 to 65535", "a.org:": "1 to 65535",
		"::1": "IPv6", "[2001:db8::1]:443": "IPv6", "a.org/path": "has a path", "https://a.org/me/repo.git": "has a path", "ssh://a.org": "is a URL",
		"10.1.2.3/8": "give 10.0.0.0/8 or 10.1.2.3", "10.0.0.0/33": "CIDR", "10.1": "CIDR", "010.0.0.1": "CIDR", "2130706433": "CIDR",
		"0.0.0.0": "no guest can reach", "224.0.0.251": "no guest can reach", strings.Repeat("a", 64) + ".org": "not a valid name",
	} {
		_, err := egress.Parse(schemas.Egress(typed))
		require.ErrorContains(t, err, want, "%q", typed)
		require.Equal(t, schemas.CodeInvalid, schemas.CodeOf(err))
	}
	_, err := egress.Parse("https://me:hunter2@a.org")
	require.ErrorContains(t, err, "password")
	require.NotContains(t, err.Error(), "hunter2")
}

func TestAPolicyIsBounded(t *testing.T) {
	list := func(n int, domain string) (text schemas.Egress) {
		for i := range n {
			text += schemas.Egress(fmt.Sprintf("h%d.%s, ", i, domain))
		}
		return text
	}
	parse(t, string(list(egress.MaxEntries, "org")+list(egress.MaxEntries, "ORG")))
	for _, text := range []schemas.Egress{list(egress.MaxEntries+1, "org"), list(70, strings.Repeat("a", 60)), list(20_000, "org")} {
		_, err := egress.Parse(text)
		require.Equal(t, schemas.CodeTooLarge, schemas.CodeOf(err))
	}
}

func TestTheCanonicalFormReadsBackAsItself(t *testing.T) {
	pieces := rapid.SampledFrom(strings.Split("open|none|a|Org|.|.org|*.|,|, |:|:80|10.0.0.0|1.2.3.4|/8|/32|/|https://|0|0.0.0.0/0|-|"+egress.HostName, "|"))
	rapid.Check(t, func(t *rapid.T) {
		policy, err := egress.Parse(schemas.Egress(strings.Join(rapid.SliceOfN(pieces, 1, 6).Draw(t, "pieces"), "")))
		if err != nil {
			require.Equal(t, schemas.CodeInvalid, schemas.CodeOf(err))
			return
		}
		require.Equal(t, policy, parse(t, string(policy.Canonical())))
	})
}

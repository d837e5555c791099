package guestlink_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	gp "github.com/sandstate/sandstate/internal/guestproto"
	"github.com/sandstate/sandstate/internal/link"
	"github.com/sandstate/sandstate/schemas"
)

func TestListingsThatDoNotFitTheRequestAreRefused(t *testing.T) {
	for _, entries := range [][]gp.FileInfo{
		nil, {{Name: "a"}}, {{Name: "c"}, {Name: "c"}}, {{Name: "c"}, {Name: "d"}, {Name: "e"}}, {{Name: "c/../../x"}},
		{{Name: "c", Size: -1}}, {{Name: "c", UID: 1 << 32}}, {{Name: "c", Target: strings.Repeat("x", 5000)}},
	} {
		bad := reply(t, gp.Listing{Entries: entries, More: true})
		_, err := connect(t, func(gp.Method) link.Message { return bad }).List(t.Context(), gp.ListRequest{After: "b", Limit: 2})
		require.ErrorContains(t, err, "malformed")
	}
}

func TestOlderAgentIsNotGivenWhatItWouldSkip(t *testing.T) {
	pong := reply(t, gp.Pong{Version: gp.VersionUsers - 1})
	c := connect(t, func(m gp.Method) link.Message {
		if m != gp.MethodPing {
			t.Errorf("it was sent %v", m)
		}
		return pong
	})
	for _, spec := range []gp.Spec{{User: "nobody"}, {Terminal: &gp.TerminalSize{}}} {
		require.Equal(t, schemas.CodeIncompatible, schemas.CodeOf(c.Check(t.Context(), spec)))
		require.Equal(t, schemas.CodeIncompatible, schemas.CodeOf(c.Start(t.Context(), spec)))
	}
	require.Equal(t, schemas.CodeIncompatible, schemas.CodeOf(c.Feed(t.Context(), gp.StdinRequest{Writer: "w"})))
}

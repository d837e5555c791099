package schemas_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/schemas"
)

func TestSubjectsAreTheDocumentedOnes(t *testing.T) {
	a, err := schemas.ParseAddress("default.sandbox.web")
	require.NoError(t, err)
	require.Equal(t, "sandstate.cmd.default.sandbox.web.exec", a.CommandSubject(schemas.VerbExec))
	require.Equal(t, "sandstate.evt.default.sandbox.web.paused", a.FeedSubject(schemas.EventPaused))
	require.Equal(t, "sandstate.notice.default.sandbox.web.rejected", a.NoticeSubject(schemas.NoticeRejected))
	require.Equal(t, "sandstate.log.default.sandbox.web", a.LogSubject())
	require.Equal(t, "sandstate.cmd.default.sandbox.list", schemas.ListSubject(a.Namespace, a.Kind))
	require.Equal(t, "default.web", a.Key())
	_, err = schemas.ParseAddress("default.sandbox.a.b")
	require.Equal(t, schemas.CodeInvalid, schemas.CodeOf(err))
}

func TestANameIsOneSafeToken(t *testing.T) {
	for _, name := range []string{"a", "0", "Web_1-x", strings.Repeat("a", 63)} {
		require.NoError(t, schemas.CheckName("sandbox", name))
	}
	for _, name := range []string{"", "-a", "_a", "a.b", "a b", "*", ">", "a/b", "..", "a\n", "\x1b[2J", "é", strings.Repeat("a", 64)} {
		err := schemas.CheckName("sandbox", name)
		require.Equal(t, schemas.CodeInvalid, schemas.CodeOf(err), name)
		require.ErrorContains(t, err, fmt.Sprintf("sandbox name %q", name))
	}
}

func TestACodeSurvivesWrapping(t *testing.T) {
	require.Empty(t, schemas.CodeOf(nil))
	for err, want := range map[error]schemas.Code{
		schemas.Errorf(schemas.CodeCorrupt, "x"): schemas.CodeCorrupt,
		context.DeadlineExceeded:                 schemas.CodeUnavailable,
		context.Canceled:                         schemas.CodeUnavailable,
		errors.New("x"):                          schemas.CodeInternal,
	} {
		require.Equal(t, want, schemas.CodeOf(fmt.Errorf("read: %w", err)))
	}
}

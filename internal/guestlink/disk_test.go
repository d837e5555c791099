package guestlink_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	gp "github.com/sandstate/sandstate/internal/guestproto"
	"github.com/sandstate/sandstate/internal/link"
)

func TestAPassAnswersTheSurveyForItsOwnDisk(t *testing.T) {
	c := connect(t, func(m gp.Method) link.Message {
		if m == gp.MethodFree {
			return reply(t, gp.FreeResult{Next: 1})
		}
		return reply(t, gp.Survey{Due: 1<<2 | 1<<gp.Memory})
	})
	due := func() []bool { return []bool{c.TrimDue(0), c.TrimDue(2), c.TrimDue(gp.Memory)} }
	require.NoError(t, c.Survey(t.Context()))
	require.Equal(t, []bool{false, true, true}, due())
	require.NoError(t, errOf(c.Free(t.Context(), gp.FreeRequest{Disk: gp.Memory, To: 1, First: true})))
	require.Equal(t, []bool{false, true, false}, due())
}

func TestOnlyAnOldAgentCannotTrim(t *testing.T) {
	for failure, can := range map[*gp.Error]bool{{Code: gp.CodeIncompatible}: false, {Code: gp.CodeStorageFull}: true} {
		c := connect(t, func(gp.Method) link.Message { return reply(t, *failure) })
		require.Error(t, c.Survey(t.Context()))
		require.Equal(t, can, c.CanTrim())
	}
}

func TestFreeExtentsOutsideTheRequestAreRefused(t *testing.T) {
	for _, result := range []gp.FreeResult{
		{Next: 10},
		{Next: 21},
		{Next: 20, Free: []gp.Extent{{From: 9, To: 12}}},
		{Next: 15, Free: []gp.Extent{{From: 12, To: 16}}},
		{Next: 20, Free: []gp.Extent{{From: 14, To: 16}, {From: 12, To: 13}}},
	} {
		c := connect(t, func(gp.Method) link.Message { return reply(t, result) })
		require.ErrorContains(t, errOf(c.Free(t.Context(), gp.FreeRequest{From: 10, To: 20})), "malformed", "%v", result)
	}
}

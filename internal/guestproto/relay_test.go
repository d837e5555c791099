package guestproto_test

import (
	"testing"
	"testing/cryptotest"

	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/internal/guestproto"
)

// Two restores of one snapshot run for a moment before their generators are reseeded.
func TestForksThatDrawTheSameNumbersGetDifferentKeys(t *testing.T) {
	cryptotest.SetGlobalRandom(t, 1)
	first := guestproto.Unique()
	cryptotest.SetGlobalRandom(t, 1)
	require.NotEqual(t, first, guestproto.Unique())
}

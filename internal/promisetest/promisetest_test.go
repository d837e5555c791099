package promisetest

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

type complaints struct {
	testing.TB
	said []string
}

func (c *complaints) Errorf(format string, args ...any) {
	c.said = append(c.said, fmt.Sprintf(format, args...))
}

func TestAListingOnlyGrows(t *testing.T) {
	listing := filepath.Join(t.TempDir(), "listing.txt")
	require.NoError(t, os.WriteFile(listing, []byte("kept\nold\n"), 0o644))
	defer func(was bool) { *add = was }(*add)
	check := func(adding bool, offered ...string) []string {
		c := &complaints{TB: t}
		*add = adding
		Check(c, listing, offered)
		return c.said
	}

	require.Empty(t, check(false, "old", "kept"))
	said := check(false, "kept", "new")
	require.Len(t, said, 2)
	require.Regexp(t, `gone or changed.*\nold$`, said[0])
	require.Regexp(t, `-promise.*\nnew$`, said[1])

	require.Equal(t, said[:1], check(true, "kept", "new"))
	data, err := os.ReadFile(listing)
	require.NoError(t, err)
	require.Equal(t, "kept\nnew\nold\n", string(data))
}

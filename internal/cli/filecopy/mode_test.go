package filecopy_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/internal/cli/filecopy"
)

func TestModesAreReadAsChmodDoes(t *testing.T) {
	for text, want := range map[string]uint32{
		"0": 0, "0755": 0o755, "0o4700": 0o4700, "+x": 0o751, "+w": 0o640, "a+w": 0o662, "a+X": 0o640,
		"u+x,a+X": 0o751, "go=": 0o600, "=r": 0o444, "u-w+s": 0o4440, "+t": 0o1640,
	} {
		got, err := filecopy.ApplyMode(text, 0o640, false)
		require.NoError(t, err)
		require.Equal(t, want, got, text)
	}
	for _, bad := range []string{"", "888", "10000", "x", "u+q", "u+x,"} {
		_, err := filecopy.ApplyMode(bad, 0, false)
		require.Error(t, err, bad)
	}
}

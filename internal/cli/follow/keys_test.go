package follow

import (
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/require"
)

func TestDetachKeysAreFoundHoweverTheyArrive(t *testing.T) {
	for _, c := range []struct{ keys, typed, passed string }{
		{DefaultDetachKeys, "ab\x10\x11c", "ab"},
		{DefaultDetachKeys, "\x10a\x11\x10\x10\x11b", "\x10a\x11\x10"},
		{DefaultDetachKeys, "a\x10", "a\x10"},
		{"Ctrl+A, d", "d\x01\x01de", "d\x01"},
		{"^]", "a\x1db", "a"},
		{"none", "a\x10\x11b", "a\x10\x11b"},
	} {
		keys, err := ParseKeys(c.keys)
		require.NoError(t, err)
		for _, r := range []io.Reader{strings.NewReader(c.typed), iotest.OneByteReader(strings.NewReader(c.typed))} {
			passed, err := io.ReadAll(newKeyboard(t.Context(), r, keys))
			require.NoError(t, err)
			require.Equal(t, c.passed, string(passed), c.keys)
		}
	}
	for _, bad := range []string{"", "ctrl-", "ctrl-p,", "alt-x"} {
		_, err := ParseKeys(bad)
		require.Error(t, err, bad)
	}
}

func TestLoneCtrlPIsPassedOn(t *testing.T) {
	r, w := io.Pipe()
	defer func() { _ = w.Close() }()
	keys, key := newKeyboard(t.Context(), r, []byte("\x10\x11")), []byte{0x10}
	_, err := w.Write(key)
	require.NoError(t, err)
	clear(key)
	_, err = keys.Read(key)
	require.NoError(t, err)
	require.Equal(t, []byte{0x10}, key)
}

func TestReplayAsksTheTerminalNothing(t *testing.T) {
	old := "1;31mcut\n\x1b[1m# \x1b[6n\x1b[>c\x1b]11;?\x07\x1bP+q544e\x1b\\\x1b[?2026$pls\x1b[2C"
	require.Equal(t, "\x1b[1m# ls\x1b[2C", string(replayable([]byte(old), true)))
}

package pid1

import (
	"net/netip"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func TestTheImagesResolverIsReplacedAndTheUsersIsKept(t *testing.T) {
	if err := unix.Setxattr(t.TempDir(), resolverMark, nil, 0); err != nil {
		t.Skipf("the temporary folder takes no attributes: %v", err)
	}
	const ours, theirs = "nameserver 192.0.2.1\n", "nameserver 192.0.2.2\n"
	file := func(text string) func(string) error {
		return func(path string) error { return os.WriteFile(path, []byte(text), 0o600) }
	}
	for name, c := range map[string]struct {
		make  func(path string) error
		later string
	}{
		"missing":       {func(string) error { return nil }, ours},
		"empty":         {file(""), ours},
		"dangling":      {func(path string) error { return os.Symlink("../run/resolve/stub", path) }, ours},
		"only options":  {file("search corp\n"), ours + "search corp\n"},
		"other servers": {file(theirs), theirs},
	} {
		etc := t.TempDir()
		path := filepath.Join(etc, "resolv.conf")
		for _, want := range []string{ours, c.later} {
			require.NoError(t, c.make(path))
			require.NoError(t, useResolver(etc, netip.MustParseAddr("192.0.2.1")))
			got, err := os.ReadFile(path)
			require.NoError(t, err)
			require.Equal(t, want, string(got), name)
			require.NoError(t, os.Remove(path))
		}
	}
}

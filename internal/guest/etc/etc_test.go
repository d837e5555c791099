package etc_test

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/internal/guest/etc"
	"github.com/sandstate/sandstate/internal/guestproto"
)

func TestImageConfigIsWholeOrEmpty(t *testing.T) {
	root := etc.Root(t.TempDir())
	config, err := root.Image()
	require.NoError(t, err)
	require.Zero(t, config)

	path := filepath.Join(string(root), guestproto.ImageConfigPath)
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
	require.NoError(t, syscall.Mkfifo(path, 0o644))
	_, err = root.Image()
	require.ErrorContains(t, err, "not a regular file")
	require.NoError(t, os.Remove(path))

	for _, bad := range []string{"", `{"cwd":"/a","env":7}`, `{"cwd":"` + strings.Repeat("a", 1<<20) + `"}`} {
		require.NoError(t, os.WriteFile(path, []byte(bad), 0o644))
		config, err = root.Image()
		require.Error(t, err)
		require.Zero(t, config)
	}
	require.NoError(t, os.WriteFile(path, []byte(`{"cwd":"app","env":{"A":"1"},"later":true}`), 0o644))
	config, err = root.Image()
	require.NoError(t, err)
	require.Equal(t, guestproto.ImageConfig{Cwd: "/app", Env: map[string]string{"A": "1"}}, config)
}

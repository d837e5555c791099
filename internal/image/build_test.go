package image

import (
	"bytes"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/internal/oci/ocitest"
	"github.com/sandstate/sandstate/schemas"
)

func TestEveryUserMayEnterTheRootFolder(t *testing.T) {
	top := ocitest.Dir("./")
	top.Mode, top.Uid, top.Gid = 0o700, 1000, 1000
	archive := ocitest.Tar(t, top, ocitest.File("./app", ocitest.Program("amd64")))
	root, err := Unpack(t.Context(), t.TempDir(), bytes.NewReader(archive), &schemas.ImportRequest{})
	require.NoError(t, err)
	defer root.Close()
	f := root.tree.Root()
	require.Equal(t, "755 0:0", fmt.Sprintf("%o %d:%d", f.Mode, f.UID, f.GID))
	require.True(t, root.tree.Has("app"))
}

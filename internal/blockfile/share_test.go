package blockfile

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/sandstate/sandstate/internal/natstest"
	"github.com/sandstate/sandstate/internal/storetest"
	"github.com/sandstate/sandstate/objectstore"
	"github.com/sandstate/sandstate/schemas"
)

func (h *host) share(t *testing.T, blob objectstore.Blob) (*Shared, *child) {
	s, err := h.Share(t.Context(), blob)
	require.NoError(t, err)
	user := startChild(t, "private user", s.Path())
	t.Cleanup(s.Close)
	return s, user
}

func TestHoldersOfOneBlobShareItsCachedPagesAndNothingElse(t *testing.T) {
	h := startHost(t, natstest.Start(t, 1))
	data := noise(0, 4<<20)
	blob := h.blobOf(t, data)
	first, a := h.share(t, blob)
	second, b := h.share(t, blob)
	_, stranger := h.share(t, h.blobOf(t, noise(1, 4<<20)))
	cached := func(c *child) int { return bytes.Count(c.do(t, request{Op: "cached"}), []byte{1}) }

	require.Zero(t, cached(b))
	require.Equal(t, data[:pageSize], a.do(t, request{Op: "load", N: pageSize}))
	require.NotZero(t, cached(b))
	require.Less(t, cached(b), len(data)/pageSize/4, "the rest was not fetched")
	require.Zero(t, cached(stranger))

	a.do(t, request{Op: "store", Data: []byte("private")})
	require.Equal(t, data[:pageSize], b.do(t, request{Op: "load", N: pageSize}))
	out, err := exec.Command("sh", "-c", `echo >>"$1"`, "sh", first.Path()).CombinedOutput()
	require.Error(t, err)
	require.Contains(t, string(out), "Read-only")

	first.Close()
	first.Close()
	require.Equal(t, data[3<<20:], b.do(t, request{Op: "read", Off: 3 << 20, N: 1 << 20}))
	second.Close()
	require.Equal(t, unix.EIO, b.try(t, request{Op: "read", Off: 2 << 20, N: 1}).Errno)
	require.Len(t, h.overlayFiles(t), 1, "only the stranger's file is left")
}

func TestASharedFileFailsAllItsHoldersAndNoLaterOne(t *testing.T) {
	h := startHost(t, natstest.Start(t, 1))
	blob := h.blobOf(t, noise(0, 1<<20))
	storetest.FlipByte(t, h.js, blob.Layers[0], 0)
	first, user := h.share(t, blob)
	second, _ := h.share(t, blob)
	require.Equal(t, unix.EIO, user.try(t, request{Op: "read", N: 1}).Errno)
	<-second.Failed()
	require.Equal(t, schemas.CodeCorrupt, schemas.CodeOf(second.Err()))

	later, _ := h.share(t, blob)
	require.NoError(t, later.Err())
	first.Close()
	second.Close()
	last, _ := h.share(t, blob)
	require.Equal(t, later.Path(), last.Path())
}

func TestAnotherUserReachesOnlyTheFileThatItIsHanded(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("only root's mount admits other users")
	}
	h := startHost(t, natstest.Start(t, 1))
	f, err := h.Open(t.Context(), "disk", h.blobOf(t, []byte("content")))
	require.NoError(t, err)
	// Even if the folders above the mount let anyone through.
	for dir := filepath.Dir(h.mount.path); dir != filepath.Clean(os.TempDir()); dir = filepath.Dir(dir) {
		require.NoError(t, os.Chmod(dir, 0o755))
	}
	for program, path := range map[string]string{"cat": f.Path(), "ls": h.mount.path} {
		cmd := exec.Command(program, path)
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 65534, Gid: 65534}}
		out, err := cmd.CombinedOutput()
		require.Error(t, err)
		require.Contains(t, string(out), "Permission denied")
	}
	out, err := exec.Command("sh", "-c", `exec setpriv --reuid 65534 cat <"$1"`, "sh", f.Path()).CombinedOutput()
	require.NoError(t, err, "%s", out)
	require.Equal(t, "content", string(out))
}

package confine

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

func usePrivateLocks(t *testing.T) {
	usual := lockPath
	lockPath = filepath.Join(t.TempDir(), "new", "uids")
	t.Cleanup(func() { lockPath = usual })
}

func TestAnIDHasOneHolder(t *testing.T) {
	usePrivateLocks(t)
	u, err := NewUser()
	require.NoError(t, err)
	require.GreaterOrEqual(t, u.ID, firstID)
	rival, err := claim(u.ID)
	require.NoError(t, err)
	require.Nil(t, rival)

	neighbour, err := claim(u.ID + 1)
	require.NoError(t, err)
	neighbour.Release()
	rival, err = claim(u.ID)
	require.NoError(t, err)
	require.Nil(t, rival, "releasing one id keeps the others")

	u.Release()
	next, err := claim(u.ID)
	require.NoError(t, err)
	require.Equal(t, u.ID, next.ID)
	next.Release()
}

func TestASmallUserNamespaceIsRecognised(t *testing.T) {
	require.True(t, mapsAllIDs("         0          0 4294967295\n"))
	require.False(t, mapsAllIDs("0 1000 1\n1 100000 65536\n"))
	require.False(t, mapsAllIDs("1900000000 0 10\n"))
}

// The hierarchy here is a plain folder.
func TestCgroupsSayWhatTheyLack(t *testing.T) {
	root := t.TempDir()
	offer := func(controllers, mode string) error {
		require.NoError(t, os.WriteFile(filepath.Join(root, "cgroup.controllers"), []byte(controllers), 0o600))
		_, err := findCgroups(fmt.Sprintf("proc /proc proc rw 0 0\ncgroup2 %s cgroup2 %s,nosuid 0 0\n", root, mode))
		return err
	}
	require.NoError(t, offer("cpuset cpu io memory pids\n", "rw"))
	require.ErrorContains(t, offer("cpu memory pids\n", "ro"), "read-only")
	require.ErrorContains(t, offer("cpuset memory pids\n", "rw"), "no cpu controller")
	_, err := findCgroups("cgroup /sys/fs/cgroup/cpu cgroup rw,cpu 0 0\n")
	require.ErrorContains(t, err, "no cgroup v2")
}

func TestPrepareRemovesOnlyAbandonedCgroups(t *testing.T) {
	usePrivateLocks(t)
	c := &Cgroups{t.TempDir()}
	live, err := NewUser()
	require.NoError(t, err)
	defer live.Release()
	path := func(name string) string { return filepath.Join(c.root, ParentCgroup, name) }
	abandoned := (&User{ID: live.ID + 1}).Name()
	for _, name := range []string{live.Name(), abandoned, "other"} {
		require.NoError(t, os.MkdirAll(path(name), 0o700))
	}
	require.NoError(t, c.Prepare())
	require.DirExists(t, path(live.Name()))
	require.DirExists(t, path("other"))
	require.NoDirExists(t, path(abandoned))
}

func TestRootThatCannotConfineSaysWhy(t *testing.T) {
	const all = 1<<32 - 1
	require.Empty(t, lacking(all))
	require.Equal(t, "CAP_SYS_CHROOT", lacking(all&^(1<<18)))

	defer func(path string) { lockPath = path }(lockPath)
	lockPath = "/proc/uids" // as unwritable as a read-only /run
	require.Error(t, Possible())
}

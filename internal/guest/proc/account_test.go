package proc

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/internal/guest/etc"
	"github.com/sandstate/sandstate/internal/guestproto"
)

func TestAccounts(t *testing.T) {
	root := t.TempDir()
	table := &Table{home: "/root", etc: etc.Root(root)}
	who, err := table.account("root:root")
	require.NoError(t, err, "an image may have no /etc at all")
	require.Equal(t, "/root", who.home)

	require.NoError(t, os.Mkdir(filepath.Join(root, "etc"), 0o755))
	const passwd = "# a note\n\nbroken:x\nminus:x:4294967295:1:::\napp:x:1000:100:An App:/home/app:/bin/sh\r\nweb:x:33:33::/var/www:/usr/sbin/nologin"
	require.NoError(t, os.WriteFile(filepath.Join(root, "etc/passwd"), []byte(passwd), 0o644))
	require.NoError(t, os.WriteFile(filepath.Join(root, "etc/group"), []byte("users:x:100:app\nstaff:x:50:web,app\nother:x:51:application\n"), 0o644))
	for spec, want := range map[string]syscall.Credential{
		"app":       {Uid: 1000, Gid: 100, Groups: []uint32{100, 50}},
		"1000":      {Uid: 1000, Gid: 100, Groups: []uint32{100, 50}},
		"app:other": {Uid: 1000, Gid: 51, Groups: []uint32{51}},
		"7":         {Uid: 7, Gid: 7, Groups: []uint32{7}},
		"7:8":       {Uid: 7, Gid: 8, Groups: []uint32{8}},
	} {
		who, err := table.account(spec)
		require.NoError(t, err)
		require.Equal(t, want, *who.credential, spec)
	}
	for _, spec := range []string{"ghost", "app:ghosts", "broken", "minus", "-1", "4294967295", "4294967296"} {
		_, err := table.account(spec)
		require.True(t, isNotFound(err), spec)
	}
	who, err = table.account("web")
	require.NoError(t, err)
	require.Contains(t, []string{"/bin/bash", "/bin/sh"}, who.shell)
}

func TestEnvironmentsLieInOrder(t *testing.T) {
	image := map[string]string{"PATH": "image", "HOME": "image", "A": "image", "B": "image"}
	sandbox := map[string]string{"A": "sandbox", "B": "sandbox"}
	for user, home := range map[string]string{"": "image", "app": "own"} {
		env := environment(guestproto.Spec{User: user, Env: map[string]string{"B": "command"}}, account{home: "own"}, image, sandbox)
		require.Equal(t, []string{"image", home, "sandbox", "command"}, []string{env["PATH"], env["HOME"], env["A"], env["B"]})
	}
}

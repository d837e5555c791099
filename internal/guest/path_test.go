package guest_test

import (
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	gp "github.com/sandstate/sandstate/internal/guestproto"
	"github.com/sandstate/sandstate/schemas"
)

func (b *box) script(script string) string {
	r := b.run(sh(script))
	require.Zero(b.t, r.Process.ExitCode, "%s: %s", script, r.Stderr)
	return strings.Join(strings.Fields(string(r.Stdout)), " ")
}

func TestChangesToPaths(t *testing.T) {
	const mkdir, move, remove, chmod, link = gp.ActionMkdir, gp.ActionMove, gp.ActionRemove, gp.ActionChmod, gp.ActionSymlink
	for _, c := range []struct {
		gp.ChangeRequest
		code  schemas.Code
		check string
	}{
		{gp.ChangeRequest{Action: mkdir, Path: "a/b", Mode: 0o1777, Recursive: true}, "", `[ $(stat -c %a a/b) = 1777 ]`},
		{gp.ChangeRequest{Action: mkdir, Path: "d", Mode: 0o700, Recursive: true}, "", `[ $(stat -c %a d) != 700 ]`},
		{gp.ChangeRequest{Action: mkdir, Path: "a/b"}, schemas.CodeNotFound, ""},
		{gp.ChangeRequest{Action: mkdir, Path: "d"}, schemas.CodeAlreadyExists, ""},
		{gp.ChangeRequest{Action: mkdir, Path: "f", Recursive: true}, schemas.CodeAlreadyExists, ""},
		{gp.ChangeRequest{Action: mkdir, Path: "f/a/b", Recursive: true}, schemas.CodeConflict, ""},
		{gp.ChangeRequest{Action: move, Path: "l", To: "m"}, "", "[ -L m -a -d d ]"},
		{gp.ChangeRequest{Action: move, Path: "f", To: "d", Into: true}, "", "[ -f d/f ]"},
		{gp.ChangeRequest{Action: move, Path: "f", To: "l/"}, "", "[ -f d/f ]"},
		{gp.ChangeRequest{Action: move, Path: "d", To: "e/"}, "", "[ -f e/g ]"},
		{gp.ChangeRequest{Action: move, Path: "f", To: "d/g", Replace: true}, "", "[ $(cat d/g) = f ]"},
		{gp.ChangeRequest{Action: move, Path: "f", To: "d/g"}, schemas.CodeAlreadyExists, "[ $(cat d/g) = g ]"},
		{gp.ChangeRequest{Action: move, Path: "f", To: "d", Replace: true}, schemas.CodeConflict, ""},
		{gp.ChangeRequest{Action: move, Path: "f", To: "e/"}, schemas.CodeNotFound, "[ -f f ]"},
		{gp.ChangeRequest{Action: move, Path: "d", To: "d/e"}, schemas.CodeInvalid, ""},
		{gp.ChangeRequest{Action: move, Path: "f", To: ".", Into: true}, schemas.CodeInvalid, "[ -f f ]"},
		{gp.ChangeRequest{Action: move, Path: "d/up", To: "f", Replace: true}, schemas.CodeInvalid, "[ $(cat f) = f ]"},
		{gp.ChangeRequest{Action: move, Path: "d/g", To: "d/hard", Replace: true}, schemas.CodeInvalid, ""},
		{gp.ChangeRequest{Action: move, Path: "d/g", To: "l/g", Replace: true}, schemas.CodeInvalid, "[ $(cat d/g) = g ]"},
		{gp.ChangeRequest{Action: move, Path: "f", To: "d/up", Replace: true}, "", "[ ! -e f -a $(cat d/up) = f ]"},
		{gp.ChangeRequest{Action: move, Path: "absent", To: "e"}, schemas.CodeNotFound, ""},
		{gp.ChangeRequest{Action: remove, Path: "l/", Recursive: true}, "", "[ ! -L l -a -f d/g ]"},
		{gp.ChangeRequest{Action: remove, Path: "d", Recursive: true}, "", "[ ! -e d -a -f f ]"},
		{gp.ChangeRequest{Action: remove, Path: "d"}, schemas.CodeConflict, ""},
		{gp.ChangeRequest{Action: remove, Path: "d/..", Recursive: true}, schemas.CodeInvalid, "[ -f f ]"},
		{gp.ChangeRequest{Action: remove, Path: "f/absent", Recursive: true}, schemas.CodeNotFound, ""},
		{gp.ChangeRequest{Action: chmod, Path: "d/up"}, "", "[ $(stat -c %a f) = 0 ]"},
		{gp.ChangeRequest{Action: chmod, Path: "absent"}, schemas.CodeNotFound, ""},
		{gp.ChangeRequest{Action: link, Path: "l", To: "nowhere", Replace: true}, "", "[ $(readlink l) = nowhere ]"},
		{gp.ChangeRequest{Action: link, Path: "f", To: "f", Replace: true}, schemas.CodeInvalid, "[ $(cat f) = f ]"},
		{gp.ChangeRequest{Action: link, Path: "f", To: "l/up", Replace: true}, schemas.CodeInvalid, "[ $(cat f) = f ]"},
		{gp.ChangeRequest{Action: link, Path: "d/hard", To: "g", Replace: true}, "", "[ -L d/hard -a $(cat d/hard) = g ]"},
		{gp.ChangeRequest{Action: link, Path: "l", To: "d", Replace: true}, "", "[ -f l/g ]"},
		{gp.ChangeRequest{Action: link, Path: "l", To: "f"}, schemas.CodeAlreadyExists, ""},
		{gp.ChangeRequest{Action: link, Path: "d", To: "f", Replace: true}, schemas.CodeConflict, "[ $(ls -A | wc -l) = 3 ]"},
	} {
		t.Run(fmt.Sprint(c.ChangeRequest), func(t *testing.T) {
			b := newBox(t)
			b.script("umask 022; mkdir d; echo f >f; echo g >d/g; ln d/g d/hard; ln -s d l; ln -s ../f d/up")
			c.Operation = "once"
			first, err := b.Change(b.ctx, c.ChangeRequest)
			require.Equal(t, c.code, schemas.CodeOf(err), "%v", err)
			b.restore(2)
			again, err := b.Change(b.ctx, c.ChangeRequest)
			require.Equal(t, c.code, schemas.CodeOf(err), "%v", err)
			require.Equal(t, first, again)
			b.script(c.check)
		})
	}
}

func TestMoveToAnotherFilesystem(t *testing.T) {
	b := newBox(t)
	other, err := os.MkdirTemp("/dev/shm", "sandstate-test-")
	if err != nil {
		t.Skip("there is no /dev/shm")
	}
	t.Cleanup(func() { _ = os.RemoveAll(other) })
	const describe = "find . -exec stat -c '%N %F %a %h %Y' {} + | sort; cat sub/hard"
	before := b.script("mkdir -p d/sub; cd d; echo data >f; chmod 4750 f; ln f sub/hard; ln -s none link; mkfifo pipe; touch -d 2001-02-03 f sub .; " + describe)
	_, err = b.Change(b.ctx, gp.ChangeRequest{Operation: rand.Text(), Action: gp.ActionMove, Path: "d", To: other + "/"})
	require.NoError(t, err)
	require.Equal(t, before, b.script("[ ! -e d ] && cd "+other+"/d && "+describe))
}

func TestListingHasEachLastingNameOnce(t *testing.T) {
	b := newBox(t)
	// Together these names are more than the guest sorts at a time.
	want := []string{"\x01", "a\nb", "\xff"}
	for i := range 33_000 {
		want = append(want, fmt.Sprintf("%0240d", i))
	}
	slices.Sort(want)
	require.NoError(t, os.WriteFile(filepath.Join(b.home, want[0]), nil, 0o600))
	for _, name := range want[1:] {
		require.NoError(t, os.Link(filepath.Join(b.home, want[0]), filepath.Join(b.home, name)))
	}
	var got []string
	for req := (gp.ListRequest{Path: ".", Limit: gp.MaxListed}); ; req.After = got[len(got)-1] {
		page, err := b.List(b.ctx, req)
		require.NoError(t, err)
		for _, e := range page.Entries {
			got = append(got, e.Name)
		}
		if !page.More {
			break
		}
		// Meanwhile a name that was listed goes, and so does one that was to come.
		require.NoError(t, os.Remove(filepath.Join(b.home, got[len(got)-1])))
		require.NoError(t, os.Remove(filepath.Join(b.home, want[len(got)])))
		want = slices.Delete(want, len(got), len(got)+1)
	}
	require.True(t, slices.Equal(want, got), "%d names, not %d", len(got), len(want))

	_, err := b.List(b.ctx, gp.ListRequest{Path: "\x01", Limit: 1})
	requireCode(t, schemas.CodeInvalid, err)
	_, err = b.List(b.ctx, gp.ListRequest{Path: "absent", Limit: 1})
	requireCode(t, schemas.CodeNotFound, err)
}

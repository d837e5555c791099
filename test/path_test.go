package test

import (
	"fmt"
	"io/fs"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/client"
	"github.com/sandstate/sandstate/schemas"
)

func TestFileCommands(t *testing.T) {
	skipIfShort(t)
	w := newWorld(t, 1)
	w.host("a")
	b := w.create("web", schemas.CreateRequest{Durability: schemas.DurabilityInterval})
	refused := func(code schemas.Code, args ...string) {
		t.Helper()
		out, err := w.try(append([]string{"file"}, args...)...)
		require.Error(t, err)
		require.Contains(t, out, "("+string(code)+")")
	}
	refused(schemas.CodeNotFound, "mkdir", "web:/srv/a/b")
	w.must("file", "mkdir", "-p", "web:/srv/a/b", "--mode", "2770")
	refused(schemas.CodeAlreadyExists, "mkdir", "web:/srv/a/b")
	b.sh(`cd /srv/a; echo hello >f; chown nobody:77 f; touch -d '2020-01-02 12:00:00' f; touch "$(printf 'bad\377\033[2J')"`)
	w.must("file", "chmod", "u+x,o=", "web:/srv/a/f")
	w.must("file", "ln", "f", "web:/srv/a/link")
	require.Regexp(t, `^drwxrws--- +root +root +0 .*  b
-rw-r--r-- .*  bad\\xff\\x1b\[2J
-rwxr----- +nobody +77 +6  2020-01-0\d .*  f
lrwxrwxrwx .*  link -> f
$`, w.must("file", "ls", "web:/srv/a"))
	require.Regexp(t, `type +symlink\ntarget +f\n`, w.must("file", "stat", "web:/srv/a/link"))
	require.Contains(t, w.must("file", "stat", "web:/srv/a/link", "-L", "--json"), `"type":"file","size":6,"mode":480,"uid":65534,"gid":77`)

	page := decode[schemas.FileList](t, b.request("readdir", `{"path":"/srv/a","limit":2}`))
	require.Equal(t, "bad\xff\x1b[2J", string(page.Entries[1].NameBase64))
	page = decode[schemas.FileList](t, b.request("readdir", fmt.Sprintf(`{"path":"/srv/a","after":%q}`, page.Next)))
	require.Equal(t, []any{2, "f", ""}, []any{len(page.Entries), page.Entries[0].Name, page.Next})
	w.must("file", "rm", "web:/srv/a/bad\xff\x1b[2J")

	w.must("file", "ln", "loop", "web:/srv/loop")
	require.Contains(t, w.must("file", "ls", "web:/srv/loop"), "/srv/loop -> loop")

	// /run is another filesystem.
	w.must("file", "mv", "web:/srv/a", "/run")
	require.Equal(t, "hello 740 65534 77 2020", b.sh("test ! -e /srv/a && cd /run/a && echo $(cat link) $(stat -c '%a %u %g' f) $(date -r f +%Y)"))
	refused(schemas.CodeAlreadyExists, "mv", "web:/run/a/link", "web:/run/a/f")
	refused(schemas.CodeConflict, "rm", "web:/run/a")
	refused(schemas.CodeInvalid, "rm", "-r", "web:")
	w.must("file", "rm", "-rf", "web:/run/a", "web:/run/a")
	refused(schemas.CodeNotFound, "stat", "web:/run/a")
	refused(schemas.CodeNotFound, "rm", "-f", "absent:/x")
}

func TestPathChangesAreDurableAndHappenOnce(t *testing.T) {
	skipIfShort(t)
	eachSize(t, func(t *testing.T, w *world) {
		a := w.host("a")
		b := w.create("web", schemas.CreateRequest{})
		w.host("b")
		b.sh("echo first >f")
		move := func() (schemas.FileOperation, error) {
			return b.MovePath(w.ctx, schemas.MovePathRequest{Path: "f", To: "g"}, client.IdempotencyKey("k"))
		}
		want := schemas.FileOperation{Verb: schemas.VerbMovePath, Path: "/root/f", To: "/root/g"}
		for _, copied := range []func() (schemas.FileOperation, error){background(move), background(move), background(move)} {
			op, err := copied()
			require.NoError(t, err)
			require.Equal(t, want, op)
		}
		_, err := b.Chmod(w.ctx, "g", fs.ModeSetuid|0o500)
		require.NoError(t, err)
		a.destroy()

		require.Equal(t, "first 4500", b.sh("echo second >f; echo $(cat g) $(stat -c %a g)"))
		op, err := move()
		require.NoError(t, err)
		require.Equal(t, want, op)
		require.Equal(t, []string{"second", "first"}, strings.Fields(b.sh("cat f g")))
		_, err = b.RemovePath(w.ctx, schemas.RemovePathRequest{Path: "f"}, client.IdempotencyKey("k"))
		requireCode(t, schemas.CodeConflict, err)
		changes := b.eventsOf(schemas.EventFileChanged)
		require.Len(t, changes, 2)
		require.Equal(t, want, *changes[0].FileChange)
	})
}

// BenchmarkReadDir lists folders of empty files.
func BenchmarkReadDir(b *testing.B) {
	w := newWorld(b, 1)
	w.host("a")
	box := w.create("web", schemas.CreateRequest{Disk: 4 << 30, Memory: 512 << 20, Durability: schemas.DurabilityInterval})
	for _, n := range []int{10_000, 100_000} {
		box.sh(fmt.Sprintf("mkdir %d && cd %[1]d && seq %[1]d | xargs touch", n))
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			for b.Loop() {
				listed := 0
				for _, err := range box.ReadDir(w.ctx, fmt.Sprint(n)) {
					require.NoError(b, err)
					listed++
				}
				require.Equal(b, n, listed)
			}
		})
	}
}

package test

import (
	"bytes"
	"crypto/md5"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/client"
	"github.com/sandstate/sandstate/schemas"
)

// folder is the drive "shared", whose helpers fail the test on an error.
type folder struct {
	*client.Drive
	w *world
}

func (w *world) drive() folder {
	d := folder{w.client.Drive("shared"), w}
	require.NoError(w.t, failureOf(d.Create(w.ctx)))
	return d
}

// mount creates a sandbox that has the drive on /shared.
func (d folder) mount(name string, req schemas.CreateRequest) *box {
	d.w.t.Helper()
	req.Drives = []schemas.DriveMount{{Drive: d.Name(), Path: "/shared"}}
	return d.w.create(name, req)
}

func (d folder) write(path, text string) {
	d.w.t.Helper()
	require.NoError(d.w.t, failureOf(d.WriteFile(d.w.ctx, path, strings.NewReader(text), 0)))
}

func (d folder) read(path string) string {
	d.w.t.Helper()
	var text strings.Builder
	require.NoError(d.w.t, failureOf(d.ReadFile(d.w.ctx, path, &text)))
	return text.String()
}

func (d folder) has(path string) bool { return failureOf(d.Stat(d.w.ctx, path)) == nil }

func (d folder) names(path string) (names []string) {
	d.w.t.Helper()
	for info, err := range d.ReadDir(d.w.ctx, path) {
		require.NoError(d.w.t, err)
		names = append(names, info.Name)
	}
	return names
}

// atOnce runs a script in several sandboxes.
func atOnce(script string, boxes ...*box) {
	var results []func() (schemas.Output, error)
	for _, b := range boxes {
		results = append(results, background(func() (schemas.Output, error) { return b.try(script) }))
	}
	for _, result := range results {
		out, err := result()
		require.NoError(boxes[0].w.t, err)
		require.Zero(boxes[0].w.t, *out.ExitCode, out.Stderr)
	}
}

func TestTwoSandboxesOnTwoHostsShareADrive(t *testing.T) {
	skipIfShort(t)
	eachSize(t, func(t *testing.T, w *world) {
		w.host("a")
		w.host("b")
		d := w.drive()
		one, two := d.mount("one", schemas.CreateRequest{Host: "a"}), d.mount("two", schemas.CreateRequest{Host: "b"})
		each := 500
		if testing.Short() {
			each = 50
		}
		atOnce(fmt.Sprintf(`set -e; mkdir -p /shared/many; cd /shared/many; me=$(hostname); for i in $(seq %d); do echo $me $i >$me-$i; done`, each), one, two)
		require.Len(t, d.names("many"), 2*each)
		atOnce(fmt.Sprintf(`cd /shared/many; test $(ls | wc -l) = %d && test $(cat * | sort -u | wc -l) = %[1]d`, 2*each), one, two)

		t.Log("a race on one file, and on one name")
		one.sh("mkfifo go")
		one.detach(shell("exec >/shared/raced; : >/shared/opened; read -r x <go; echo slow; exec >&-; : >/shared/closed"))
		await(t, "the open", func() bool { return d.has("opened") })
		two.sh("echo quick >/shared/raced")
		one.sh("echo >go")
		await(t, "the close", func() bool { return d.has("closed") })
		require.Equal(t, "quick\nslow", two.sh("cat /shared/raced /shared/raced.conflict-*"))
		atOnce(`set -C; for i in $(seq 20); do { true >/shared/claim-$i; } 2>/dev/null && echo $i >>/shared/claimed; done; true`, one, two)
		require.Equal(t, "20 20", two.sh("echo $(wc -l </shared/claimed) $(sort -u /shared/claimed | wc -l)"))

		t.Log("names, a program on the drive, and the agent's own use of it")
		one.sh(`cd /shared; mkdir 'a b'; for name in 'é ü' .hidden ... '*' a.b.c '>'; do echo "$name" >"a b/$name"; done; cp /bin/busybox .; ln -s 'a b/*' link`)
		require.Equal(t, []string{"*", "...", ".hidden", ">", "a.b.c", "é ü"}, d.names("a b"))
		require.Equal(t, "*\n", d.read("../../link"))
		out, err := two.Exec(w.ctx, schemas.ExecRequest{Cwd: "/shared/a b", Argv: []string{"../busybox", "cat", "é ü"}}, client.Streams{})
		require.NoError(t, err)
		require.Equal(t, "é ü\n", out.Stdout, out.Stderr)
		data := randomBytes(1, 1<<20)
		require.NoError(t, failureOf(two.WriteFile(w.ctx, "/shared/copied", bytes.NewReader(data), 0)))
		require.True(t, string(data) == d.read("copied"))
	})
}

func TestGitWorksOnADrive(t *testing.T) {
	skipIfShort(t)
	w := newWorld(t, 1)
	w.host("a")
	w.host("b")
	d := w.drive()
	one := d.mount("one", schemas.CreateRequest{Image: "base", Host: "a", Stores: []string{"notes"}})
	const commit = "git add -A; git -c user.name=a -c user.email=a@example.com commit -qm "
	one.sh("set -e; git init -q origin; cd origin; mkdir src; for i in $(seq 20); do seq ${i}00 >src/$i; done; " + commit + "first; " +
		"git clone -q . /shared/work; cd /shared/work; echo more >>src/1; " + commit + "second; git gc -q")
	two := one.fork(schemas.ForkRequest{Names: []string{"two"}, Hosts: []string{"b"}})[0]
	require.Equal(t, "second\nfirst", two.sh("set -e; cd /shared/work; git fsck --full --strict; git status --porcelain; git log --format=%s"))

	t.Log("the socket speaks HTTP")
	const curl = "curl -s --unix-socket /run/sandstate/socket -w '%{http_code}' http://sandstate/store/"
	require.Regexp(t, `"sandbox":{"name":"two".*\n200$`, two.sh(curl+`notes/put -d '{"key":"a","value":"b"}'`))
	require.Regexp(t, `"forbidden".*\n403$`, two.sh(curl+"notes/rm"))
}

func TestAMountCarriesOnAndShowsTheDriveAsItIsNow(t *testing.T) {
	w := newWorld(t, 1)
	hosts := map[string]*host{"a": w.host("a"), "b": w.host("b")}
	d := w.drive()
	d.write("state", "0\n")
	b := d.mount("web", schemas.CreateRequest{Host: "a"})
	large := randomBytes(1, 5<<20+1)
	d.write("large", string(large))
	// What the host had handed over of it is gone after a move.
	readLarge := func() {
		require.Equal(t, fmt.Sprintf("%x  -", md5.Sum(large)), b.sh("dd if=/shared/large bs=1M iflag=direct 2>/dev/null | md5sum"))
	}
	readLarge()
	require.NotEqual(t, "0", b.sh("mkfifo ask tell; cat /shared/state >/dev/null; awk '{print int($3 / 8192)}' /sys/block/vdb/stat"), "it came through the window")
	b.detach(shell(`cd /shared; exec 3>>log; while read -r x </root/ask; do echo $x >&3; echo $(cat state) $(ls -d round-*) >/root/tell; done`))
	b.checkpoint("start")
	var want string
	round := 0
	// The drive changes while the sandbox is away, with the same size each time.
	after := func(away func(), back func() *box) {
		t.Helper()
		away()
		_, _ = d.RemovePath(w.ctx, schemas.RemovePathRequest{Path: fmt.Sprint("round-", round)})
		round++
		d.write("state", fmt.Sprintln(round))
		require.NoError(t, failureOf(d.Mkdir(w.ctx, schemas.MkdirRequest{Path: fmt.Sprint("round-", round)})))
		require.Equal(t, fmt.Sprintf("%d round-%[1]d", round), back().sh(fmt.Sprintf("echo %d >ask; cat tell", round)))
		want += fmt.Sprintln(round)
		require.Equal(t, want, d.read("log"), "an acknowledged step has flushed what is still open")
	}
	same := func() *box { return b }
	after(func() { b.pause() }, same)
	after(func() { b.pause() }, func() *box { w.must("resume", "web", "--host", "b"); return b })
	readLarge()
	after(func() {}, func() *box { return b.fork(schemas.ForkRequest{Names: []string{"child"}, At: "start"})[0] })
	w.box("child").remove()
	after(func() {}, func() *box { b.rollback("start", ""); return b })

	if !testing.Short() {
		require.Empty(t, b.diff("start"))
		b.verify()
		w.must("image", "commit", "mounted", "web")
		require.Empty(t, w.create("stranger", schemas.CreateRequest{Image: "mounted"}).sh("ls /shared"), "an image does not pass a drive on")
	}

	t.Log("a host is killed after a close, and before the step that made it ends")
	b.detach(shell("read -r x <tell; head -c 3000000 /dev/urandom >big; md5sum <big >/shared/sum; cp big /shared/big; : >/shared/done; sleep 1000"))
	b.sh("echo >tell")
	await(t, "the close", func() bool { return d.has("done") })
	sum, whole := d.read("sum"), d.read("big")
	hosts[b.get().Host].destroy()
	require.Equal(t, fmt.Sprintf("%x  -\n", md5.Sum([]byte(whole))), sum)
	require.Len(t, d.read("big"), 3000000)
	require.Equal(t, want, b.sh("cat /shared/log")+"\n")
}

func TestADeadHolderGivesUpItsLockAndAPausedOneDoesNot(t *testing.T) {
	skipIfShort(t)
	w := newWorld(t, 1)
	a := w.host("a")
	w.host("b")
	d := w.drive()
	holder := d.mount("holder", schemas.CreateRequest{Image: "base", Host: "a", Durability: schemas.DurabilityInterval})
	other := d.mount("other", schemas.CreateRequest{Image: "base", Host: "b"})
	free := func() bool { return other.sh("flock -n /shared/lock true && echo yes; true") == "yes" }
	hold := func() {
		holder.sh("rm -f /shared/held")
		holder.detach(shell("flock /shared/lock sh -c ': >/shared/held; sleep 1000'"))
		await(t, "the lock", func() bool { return d.has("held") })
		require.False(t, free())
	}
	hold()
	a.destroy()
	holder.awaitEvent(schemas.EventRecovered, 1)
	require.True(t, free(), "its memory went back to before the lock")

	hold()
	holder.pause()
	require.False(t, free())
	holder.sh("true")
	require.False(t, free())
	holder.fork(schemas.ForkRequest{Names: []string{"child"}})[0].remove()
	require.False(t, free())
	waiter := other.detach(shell("flock /shared/lock true"))
	require.NoError(t, failureOf(holder.Stop(w.ctx)))
	ended, err := waiter.Wait(w.ctx)
	require.NoError(t, err)
	require.Zero(t, *ended.ExitCode)

	t.Log("SQLite takes turns across sandboxes")
	atOnce(`python3 -c "
import sqlite3
db = sqlite3.connect('/shared/db', timeout=120, isolation_level=None)
db.execute('create table if not exists t (n)')
for n in range(15): db.execute('insert into t values (?)', (n,))"`, holder, other)
	require.Equal(t, "(30,) ('ok',)", other.sh(`python3 -c "
import sqlite3
db = sqlite3.connect('/shared/db')
print(db.execute('select count(*) from t').fetchone(), db.execute('pragma integrity_check').fetchone())"; ls /shared | grep conflict; true`))
}

func TestADriveIsReachedWithNoSandbox(t *testing.T) {
	w := newWorld(t, 1)
	w.host("a", "--gc-grace", "2s")
	w.host("b", "--gc-grace", "2s")
	empty := w.collect().KeptBytes
	d, ctx, from, back := w.drive(), w.ctx, t.TempDir(), t.TempDir()
	require.NoError(t, os.MkdirAll(from+"/a b/empty", 0o750))
	require.NoError(t, os.Symlink("../../nowhere", from+"/a b/link"))
	for i, name := range []string{"é", "*", "...", "-", "a b/\xff\n", "a b/large"} {
		require.NoError(t, os.WriteFile(filepath.Join(from, name), randomBytes(byte(i), i*i*50_000), 0o700))
		require.NoError(t, os.Chtimes(filepath.Join(from, name), time.Time{}, time.Unix(1e9, 5)))
	}
	w.must("cp", from, "shared:/deep/tree")
	w.must("cp", "drive:shared:deep/tree/.", back)
	listing := func(dir string) string {
		out, err := exec.Command("sh", "-c", `cd "$0"; find . -mindepth 1 \( -type f -printf '%T@ ' , -printf '%p %M %l\n' \) | sort; find . -type f -exec cksum {} + | sort`, dir).CombinedOutput()
		require.NoError(t, err, "%s", out)
		return string(out)
	}
	require.Equal(t, listing(from), listing(back))
	require.Regexp(t, `shared +available +11 +2.6MiB`, w.must("drive", "ls"))
	require.Contains(t, w.must("drive", "ls", "shared:/deep/tree/a b"), "link -> ../../nowhere")

	t.Log("nothing leads out of it")
	d.write("../../../etc/passwd", "mine")
	w.must("file", "ln", "/../etc", "shared:out")
	require.Equal(t, "mine", d.read("/deep/../out/../../etc/passwd"))
	require.Equal(t, []string{"deep", "etc", "out"}, d.names(".."))
	w.must("file", "ln", "loop", "shared:loop")
	for code, err := range map[schemas.Code]error{
		schemas.CodeInvalid:       failureOf(d.ReadFile(ctx, "loop", io.Discard)),
		schemas.CodeNotFound:      failureOf(d.ReadFile(ctx, "deep/none/../tree", io.Discard)),
		schemas.CodeConflict:      failureOf(d.RemovePath(ctx, schemas.RemovePathRequest{Path: "deep"})),
		schemas.CodeAlreadyExists: failureOf(d.MovePath(ctx, schemas.MovePathRequest{Path: "loop", To: "etc/passwd"})),
		schemas.CodeTooLarge:      failureOf(d.Mkdir(ctx, schemas.MkdirRequest{Path: strings.Repeat("n", 256)})),
	} {
		requireCode(t, code, err)
	}
	for _, err := range []error{
		failureOf(d.MovePath(ctx, schemas.MovePathRequest{Path: "deep", To: "deep/tree", Into: true})),
		failureOf(d.RemovePath(ctx, schemas.RemovePathRequest{Path: "deep/..", Recursive: true})),
		failureOf(d.WriteFile(ctx, "etc/passwd/", strings.NewReader(""), 0)),
		failureOf(d.Symlink(ctx, schemas.SymlinkRequest{Path: "etc/passwd", Target: "passwd", Replace: true})),
	} {
		requireCode(t, schemas.CodeInvalid, err)
	}
	requireCode(t, schemas.CodeTooLarge, failure(t, w.request("sandstate.cmd.default.drive.shared.write", `{"path":"f","data":"x","transfer":"t","offset":68719476736}`)))

	t.Log("a long upload that loses a race is kept")
	const write = "sandstate.cmd.default.drive.shared.write"
	decode[schemas.WriteReply](t, w.request(write, `{"path":"etc/passwd","data":"slow","transfer":"t","more":true}`))
	d.write("etc/passwd", "quick")
	for range 2 {
		lost := decode[schemas.WriteReply](t, w.request(write, `{"path":"etc/passwd","data":"er","transfer":"t","offset":4}`, schemas.HeaderIdempotencyKey, "k"))
		require.True(t, lost.Conflict)
		require.Equal(t, "quick slower", d.read("etc/passwd")+" "+d.read(lost.Path))
	}

	w.must("file", "mv", "shared:deep/tree/a b/large", "etc")
	w.must("file", "rm", "-r", "shared:deep")
	await(t, "the collection", func() bool { c := w.collect(); return c.KeptBytes+c.SparedBytes-empty < 1300_000 })
	require.True(t, string(randomBytes(5, 1250_000)) == d.read("etc/large"))
	w.must("drive", "rm", "shared")
	require.Equal(t, empty, w.collect().KeptBytes)
}

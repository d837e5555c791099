package pid1_test

import (
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/internal/guestlink"
	"github.com/sandstate/sandstate/internal/guestproto"
	"github.com/sandstate/sandstate/schemas"
)

const diskKiB = "df -Pk / | awk 'NR == 2 {print $2}'"

func TestBootedGuest(t *testing.T) {
	booted := boot(t, tiny(t, 10<<30))
	check := func(name string, f func(*testing.T, *vm)) {
		t.Run(name, func(t *testing.T) {
			v := *booted
			v.t = t
			f(t, &v)
		})
	}
	check("IsFurnished", func(t *testing.T, v *vm) {
		require.Equal(t, "/root box uid-box", v.sh("echo $PWD $(hostname) $(cat /run/sandstate/uid)"))
		require.Equal(t, "devpts tmpfs tmpfs", v.sh("echo $(stat -fc %T /dev/pts /dev/shm /run)"))
		require.Equal(t, "through", v.sh("echo through | cat /dev/stdin >/dev/stdout"))
		require.Equal(t, v.sh("stat -c %d /"), v.sh("stat -c %d /tmp"))
		require.Equal(t, "0 1 2 3", v.sh("exec ls -x /dev/fd/ | xargs"), "a command inherits no other descriptor")
		require.Contains(t, v.sh("ping -c1 localhost >/dev/null && ping -c1 box"), "127.0.1.1")
		require.Greater(t, v.number(diskKiB), int64(9<<20))
	})
	check("ReapsOrphans", func(t *testing.T, v *vm) {
		record := v.run(`for i in 1 2 3 4 5 6 7 8; do pids="$pids $(sh -c '(exit 9) & echo $!')"; done
			for p in $pids; do while [ -e /proc/$p ]; do :; done; done; exit 3`)
		require.Equal(t, 3, record.Process.ExitCode)
	})
	check("SurvivesEverySignal", func(t *testing.T, v *vm) {
		v.sh("for s in $(seq 64); do kill -$s 1; done")
		require.Equal(t, "0000000000000000 0000000000000000", v.sh("exec awk '/^Sig(Blk|Ign)/ {printf \"%s \", $2}' /proc/self/status"))
	})
	check("OutlivesACommandThatTakesAllMemory", func(t *testing.T, v *vm) {
		require.Equal(t, 9, v.run(`exec awk 'BEGIN {s = "x"; while (i++ < 20) s = s s; while (1) a[i++] = s i}'`).Process.Signal)
		require.Equal(t, "0", v.sh("cat /proc/self/oom_score_adj"))
	})
	check("OutlivesFloodsOfOutput", func(t *testing.T, v *vm) {
		var ids []string
		for range 16 {
			ids = append(ids, v.spawn("dd if=/dev/zero bs=64k count=80; dd if=/dev/zero bs=64k count=80 >&2"))
		}
		for _, id := range ids {
			p, err := v.Wait(v.ctx, id)
			require.NoError(t, err)
			require.Zero(t, p.ExitCode)
		}
		require.Less(t, v.number("awk '/RssAnon/ {print $2}' /proc/1/status"), int64(50<<10))
		for _, id := range ids {
			require.NoError(t, v.Forget(v.ctx, id))
		}
	})
	check("AnswersANewSession", func(t *testing.T, v *vm) {
		id := v.spawn("echo before; exec sleep 1000")
		v.Close()
		v.Client = guestlink.New(v.machine.Dial)
		defer v.Close()
		out, err := v.Output(v.ctx, guestproto.OutputRequest{ID: id, Wait: time.Minute})
		require.NoError(t, err)
		require.Equal(t, "before\n", string(out.Stdout))
	})
}

func TestRestoreRenewsIdentityAndNeverSplicesOutput(t *testing.T) {
	v := boot(t, tiny(t, 0))
	id := v.spawn("mkfifo /go; echo shared; read x </go; hostname")
	read := func(v *vm, c guestproto.Cursor) (guestproto.Output, error) {
		return v.Output(v.ctx, guestproto.OutputRequest{ID: id, Cursor: c, Wait: time.Minute})
	}
	first, err := read(v, guestproto.Cursor{})
	require.NoError(t, err)
	v.sh("date -s 2001-01-01")
	restore := v.snapshot()
	v.sh("echo >/go")
	undone, err := read(v, first.Next)
	require.NoError(t, err)
	require.Equal(t, "box\n", string(undone.Stdout))
	v.kill()

	var randoms []string
	for _, name := range []string{"left", "right"} {
		v := restore().init(name, 2)
		before := time.Now().Unix()
		now := v.number("date +%s")
		require.True(t, before-2 <= now && now <= time.Now().Unix(), "the guest's clock says %d at %d", now, before)
		randoms = append(randoms, v.sh("head -c 16 /dev/urandom | md5sum; echo >/go"))
		require.Equal(t, "127.0.1.1 "+name+" # set by sandstate", v.sh("grep sandstate /etc/hosts"))

		_, err = read(v, undone.Next)
		var failure *schemas.Error
		require.ErrorAs(t, err, &failure)
		require.Equal(t, &schemas.Cursor{Epoch: 2, Stdout: first.Next.Stdout}, failure.Cursor)
		out, err := read(v, first.Next)
		require.NoError(t, err)
		require.Equal(t, name+"\n", string(out.Stdout))
		v.kill()
	}
	require.NotEqual(t, randoms[0], randoms[1])
}

func TestFullDiskStillServesAndBoots(t *testing.T) {
	if testing.Short() {
		t.Skip("`make test-long` runs it")
	}
	disk := tiny(t, 0)
	v := boot(t, disk)
	v.sh("echo old >kept; cat /dev/zero >/fill; sync; cat /dev/zero >>/fill; true")
	_, err := v.Write(v.ctx, guestproto.WriteRequest{Transfer: "t", Path: "kept", Data: make([]byte, guestproto.MaxPiece)})
	require.Equal(t, schemas.CodeStorageFull, schemas.CodeOf(err), "%v", err)
	require.Equal(t, "old", v.sh("cat kept"))
	require.NoError(t, v.Sync(v.ctx))
	v.kill()

	v = start(t, bootConfig(t, disk)).init("renamed", 2)
	require.Equal(t, "old renamed", v.sh("echo $(cat kept) $(hostname)"), "what was synced is on the disk")
}

func TestLargestDiskCostsFewBlocks(t *testing.T) {
	disk := tiny(t, 1<<40)
	v := boot(t, disk)
	require.Greater(t, v.number(diskKiB), int64(950<<20))
	require.NoError(t, v.Sync(v.ctx))
	var stat syscall.Stat_t
	require.NoError(t, syscall.Stat(disk, &stat))
	t.Logf("%d KiB of the disk are written", stat.Blocks/2)
	require.Less(t, stat.Blocks*512, int64(64<<20))
}

func TestBootFailureIsOnTheConsole(t *testing.T) {
	for want, disks := range map[string][]string{
		"there is no root disk":           nil,
		"holds no usable ext4 filesystem": {sparseFile(t, 1<<20)},
	} {
		v := start(t, bootConfig(t, disks...))
		require.Error(t, v.Ping(v.ctx))
		require.ErrorContains(t, v.machine.Err(), want)
	}
}

func TestBaseImageRunsItsTools(t *testing.T) {
	if testing.Short() {
		t.Skip("`make test-long` runs it")
	}
	v := boot(t, copyFile(t, assets(t, "base").Images["base"]))
	for command, want := range map[string]string{
		"bash --version":    "GNU bash",
		"python3 --version": "Python 3",
		"pip --version":     "(python 3",
		"git --version":     "git version",
		"curl --version":    "https",
	} {
		require.Contains(t, v.sh(command), want)
	}
}

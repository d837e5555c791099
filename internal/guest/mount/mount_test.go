package mount_test

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"github.com/sandstate/sandstate/internal/guestproto"
)

func noise(seed byte, n int) []byte {
	data := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data)
	return data
}

func errnoOf(err error) syscall.Errno {
	errno, _ := errors.AsType[syscall.Errno](err)
	return errno
}

func describe(t require.TestingT, root string) map[string]string {
	all := map[string]string{}
	require.NoError(t, filepath.WalkDir(root, func(path string, e fs.DirEntry, err error) error {
		if err != nil || path == root {
			return err
		}
		info, err := e.Info()
		if err != nil {
			return err
		}
		var data []byte
		target, _ := os.Readlink(path)
		if info.Mode().IsRegular() {
			data, err = os.ReadFile(path)
		}
		all[path[len(root):]] = fmt.Sprintf("%v %s %d %x", info.Mode(), target, len(data), sha256.Sum256(data))
		return err
	}))
	return all
}

// The same calls go to a local folder, and to a drive through either guest.
func TestTwoGuestsInTurnSeeOneLocalDisk(t *testing.T) {
	a, b := twoGuests(t)
	b.twice.Store(true)
	name := rapid.SampledFrom([]string{"a", "b é", "*", "a/a", "a/b é", "b é/..x", "a/a/\xff"})
	length := rapid.SampledFrom([]int{0, 1, 100, 4096, 5000, 70_000, 600 << 10})
	round := 0
	rapid.Check(t, func(r *rapid.T) {
		round++
		local, top := t.TempDir(), fmt.Sprint(round)
		require.NoError(r, os.Mkdir(a.path(top), 0o755))
		both := func(r *rapid.T, do func(in func(string) string) error) {
			g := rapid.SampledFrom([]*guest{a, b}).Draw(r, "guest")
			g.Refresh()
			want := do(func(name string) string { return filepath.Join(local, name) })
			got := do(func(name string) string { return g.path(top + "/" + name) })
			require.Equal(r, errnoOf(want), errnoOf(got), "%v, not %v", want, got)
			require.Equal(r, want == nil, got == nil, "%v, not %v", want, got)
		}
		r.Repeat(map[string]func(*rapid.T){
			"edit": func(r *rapid.T) {
				file := name.Draw(r, "name")
				flags := os.O_RDWR | rapid.SampledFrom([]int{0, os.O_CREATE, os.O_CREATE | os.O_EXCL, os.O_CREATE | os.O_TRUNC, os.O_CREATE | os.O_APPEND}).Draw(r, "flags")
				steps := rapid.SliceOfN(rapid.SliceOfN(length, 3, 3), 0, 4).Draw(r, "steps")
				var seen [][]byte
				both(r, func(in func(string) string) error {
					f, err := os.OpenFile(in(file), flags, 0o640)
					if err != nil {
						return err
					}
					for i, s := range steps {
						_, err1 := f.Seek(int64(s[0]), io.SeekStart)
						_, err2 := f.Write(noise(byte(i), s[1]))
						if err = errors.Join(err, err1, err2); s[2] > 4096 {
							err = errors.Join(err, f.Truncate(int64(s[2]-s[2]/2*(i%2))))
						} else if s[2] == 1 {
							err = errors.Join(err, f.Sync())
						}
					}
					data, err1 := os.ReadFile(in(file))
					seen = append(seen, data)
					return errors.Join(err, err1, f.Close())
				})
				require.True(r, len(seen) == 0 || bytes.Equal(seen[0], seen[1]), "before the close")
			},
			"mkdir": func(r *rapid.T) {
				n := name.Draw(r, "name")
				both(r, func(in func(string) string) error { return os.Mkdir(in(n), 0o750) })
			},
			"unlink": func(r *rapid.T) {
				n := name.Draw(r, "name")
				both(r, func(in func(string) string) error { return unix.Unlink(in(n)) })
			},
			"rmdir": func(r *rapid.T) {
				n := name.Draw(r, "name")
				both(r, func(in func(string) string) error { return unix.Rmdir(in(n)) })
			},
			"chmod": func(r *rapid.T) {
				n := name.Draw(r, "name")
				both(r, func(in func(string) string) error { return os.Chmod(in(n), 0o711) })
			},
			"symlink": func(r *rapid.T) {
				n, target := name.Draw(r, "name"), name.Draw(r, "target")
				both(r, func(in func(string) string) error { return os.Symlink(target, in(n)) })
			},
			"truncate": func(r *rapid.T) {
				n, size := name.Draw(r, "name"), length.Draw(r, "size")
				both(r, func(in func(string) string) error { return os.Truncate(in(n), int64(size)) })
			},
			"rename": func(r *rapid.T) {
				from, to, flags := name.Draw(r, "from"), name.Draw(r, "to"), rapid.SampledFrom([]uint{0, unix.RENAME_NOREPLACE}).Draw(r, "flags")
				both(r, func(in func(string) string) error {
					return unix.Renameat2(unix.AT_FDCWD, in(from), unix.AT_FDCWD, in(to), flags)
				})
			},
		})
		for _, g := range []*guest{a, b} {
			g.Refresh()
			require.Equal(r, describe(r, local), describe(r, g.path(top)))
		}
	})
}

func TestAnOpenSeesTheLastCloseEvenWithTheSameSizeAndTime(t *testing.T) {
	a, b := twoGuests(t)
	when := time.Date(1969, 7, 20, 20, 17, 40, 123456789, time.UTC)
	for _, text := range []string{"one", "two", "six"} {
		a.write("file", text)
		require.NoError(t, os.Chtimes(a.path("file"), when, when))
		require.Equal(t, text, b.read("file"))
		a.write("new", text)
		require.NoError(t, os.Rename(a.path("new"), a.path("renamed")))
		require.Equal(t, text, b.read("renamed"))
	}
	info, err := os.Stat(b.path("file"))
	require.NoError(t, err)
	require.Equal(t, when, info.ModTime().UTC())
}

func TestOnlyACloseAnFsyncOrACheckpointShowsAWrite(t *testing.T) {
	a, b := twoGuests(t)
	f, want := a.open("file", os.O_CREATE|os.O_WRONLY), ""
	for _, commit := range []func() error{f.Sync, func() error { a.Flush(); return nil }, f.Close} {
		a.say(f, "x")
		require.Equal(t, want, b.read("file"))
		require.NoError(t, commit())
		want += "x"
		require.Equal(t, want, b.read("file"))
	}
}

func TestNeitherOfTwoRacingVersionsIsLost(t *testing.T) {
	base := string(noise(1, 20_000))
	for name, rival := range map[string]func(*guest) string{
		"written": func(g *guest) string { g.write("file", "rival"); return "rival" },
		"replaced": func(g *guest) string {
			g.write("new", "rival")
			_ = os.Rename(g.path("new"), g.path("file"))
			return "rival"
		},
		"removed": func(g *guest) string { _ = os.Remove(g.path("file")); g.write("file", ""); return "" },
	} {
		t.Run(name, func(t *testing.T) {
			a, b := twoGuests(t)
			a.write("file", base)
			f := a.open("file", os.O_RDWR)
			won := rival(b)
			require.Equal(t, won, a.read("file"), "a new open has the new version")
			a.say(f, "one")
			require.NoError(t, f.Sync())
			a.say(f, "two")
			require.NoError(t, f.Close())
			for _, g := range []*guest{a, b} {
				require.Equal(t, won, g.read("file"))
				require.True(t, slices.Equal([]string{"onetwo" + base[6:]}, g.conflicts("file")))
			}
		})
	}
}

func TestAWriteOverAVersionThatIsGoneIsKeptAndReported(t *testing.T) {
	a, b := twoGuests(t)
	a.write("file", string(noise(1, 5000)))
	f := a.open("file", os.O_RDWR)
	b.write("file", "rival")
	require.NoError(t, b.host.Tables.Sweep(t.Context(), address, time.Now().Add(2*time.Hour), 0))
	a.say(f, "mine")
	require.ErrorIs(t, f.Close(), syscall.ESTALE)
	require.Equal(t, []string{"mine" + string(make([]byte, 4996))}, b.conflicts("file"))
}

func TestAppendsFromTwoGuestsAllLandWhole(t *testing.T) {
	a, b := twoGuests(t)
	var running errgroup.Group
	for _, g := range []*guest{a, b} {
		running.Go(func() (err error) {
			for i := 0; i < 40 && err == nil; i++ {
				var f *os.File
				if f, err = os.OpenFile(g.path("log"), os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o644); err == nil {
					_, err = fmt.Fprintln(f, strings.Repeat("-", 80), g.dir, i)
					err = errors.Join(err, f.Close())
				}
			}
			return err
		})
	}
	require.NoError(t, running.Wait())
	log := a.read("log")
	require.Equal(t, log, b.read("log"))
	require.Equal(t, 80, strings.Count(log, "\n"))
	for i := range 40 {
		require.Contains(t, log, fmt.Sprintln(strings.Repeat("-", 80), a.dir, i))
		require.Contains(t, log, fmt.Sprintln(strings.Repeat("-", 80), b.dir, i))
	}
	require.Empty(t, a.conflicts("log"))
}

func TestAnOpenFileOutlivesItsName(t *testing.T) {
	a, b := twoGuests(t)
	text := string(noise(1, 300_000))
	a.write("file", text)
	reader, scratch := b.open("file", os.O_RDONLY), a.open("file", os.O_RDWR)
	require.NoError(t, os.Remove(a.path("file")))
	a.say(scratch, "mine")
	require.NoError(t, scratch.Chmod(0o600))
	for f, want := range map[*os.File]string{reader: text, scratch: "mine" + text[4:]} {
		data, err := io.ReadAll(io.NewSectionReader(f, 0, 1<<20))
		require.NoError(t, errors.Join(err, f.Close()))
		require.True(t, want == string(data))
	}
	require.Empty(t, describe(t, b.dir))
}

func TestARestoredGuestsOpenFilesAndFoldersAreThoseOfNow(t *testing.T) {
	a, b := twoGuests(t)
	require.NoError(t, os.Mkdir(a.path("dir"), 0o755))
	a.write("dir/file", "old")
	f := a.open("dir/file", os.O_RDONLY)
	require.Equal(t, "old", a.read("dir/file"))
	b.write("dir/file", "new")
	require.NoError(t, os.Rename(b.path("dir"), b.path("moved")))
	a.restore()
	data, err := io.ReadAll(f)
	require.NoError(t, err)
	require.Equal(t, "new", string(data))
	require.NoDirExists(t, a.path("dir"))
}

func TestAFileThatHasNotChangedIsNotFetchedAgain(t *testing.T) {
	a, b := twoGuests(t)
	require.NoError(t, os.MkdirAll(a.path("one/two"), 0o755))
	a.write("one/two/file", string(noise(1, 4<<20)))
	b.read("one/two/file")
	fetched := b.host.Tables.Store.Stats().FetchedBytes
	require.Greater(t, fetched, int64(4<<20))
	require.NoError(t, unix.Fadvise(int(b.open("one/two/file", os.O_RDONLY).Fd()), 0, 0, unix.FADV_DONTNEED))
	calls := b.calls.Load()
	b.read("one/two/file")
	require.Greater(t, b.calls.Load()-calls, int64(8), "the kernel had dropped it")
	require.Equal(t, fetched, b.host.Tables.Store.Stats().FetchedBytes)
	calls = b.calls.Load()
	b.read("one/two/file")
	require.LessOrEqual(t, b.calls.Load()-calls, int64(5), "the kernel has kept it")
}

func TestALongListingHasEachNameOnce(t *testing.T) {
	a, b := twoGuests(t)
	for i := range 1100 {
		require.NoError(t, os.Symlink("x", a.path(fmt.Sprintf("%04d", i))))
	}
	folder := b.open("", os.O_RDONLY)
	for range 2 {
		names, err := folder.Readdirnames(0)
		require.NoError(t, err)
		require.Len(t, names, 1100)
		require.Len(t, slices.Compact(names), 1100)
		_, err = folder.Seek(0, io.SeekStart)
		require.NoError(t, err)
	}
}

func TestWhatADriveCannotHoldIsRefused(t *testing.T) {
	a, b := twoGuests(t)
	f := a.open("file", os.O_CREATE|os.O_RDWR)
	_, err := f.WriteAt([]byte("x"), guestproto.MaxFile)
	require.ErrorIs(t, err, syscall.EFBIG)
	require.ErrorIs(t, f.Truncate(guestproto.MaxFile+1), syscall.EFBIG)
	_, err = f.WriteAt([]byte("x"), guestproto.MaxFile-1)
	require.NoError(t, errors.Join(err, f.Close()))
	last := make([]byte, 2)
	_, err = b.open("file", os.O_RDONLY).ReadAt(last, guestproto.MaxFile-2)
	require.NoError(t, err)
	require.Equal(t, "\x00x", string(last))
	require.ErrorIs(t, os.Link(a.path("file"), a.path("link")), syscall.EPERM)
	require.ErrorIs(t, unix.Mkfifo(a.path("fifo"), 0o600), syscall.EPERM)
	require.ErrorIs(t, os.Mkdir(a.path(strings.Repeat("n", 256)), 0o700), syscall.ENAMETOOLONG)
	require.NoError(t, os.Mkdir(a.path(strings.Repeat("n", 255)), 0o700))
}

func TestACloseReportsAVersionThatWasGoneAtACheckpoint(t *testing.T) {
	a, b := twoGuests(t)
	a.write("file", string(noise(1, 5000)))
	f := a.open("file", os.O_RDWR)
	b.write("file", "rival")
	require.NoError(t, b.host.Tables.Sweep(t.Context(), address, time.Now().Add(2*time.Hour), 0))
	a.say(f, "mine")
	a.Flush()
	require.ErrorIs(t, f.Close(), syscall.ESTALE)
}

// Through its cache, the kernel would split an append where a page ends.
func TestACheckpointsCommitDoesNotSplitAnAppend(t *testing.T) {
	a, b := twoGuests(t)
	a.write("log", "\n")
	mine, theirs := a.open("log", os.O_APPEND|os.O_WRONLY), b.open("log", os.O_APPEND|os.O_WRONLY)
	line := strings.Repeat("a", 9000) + "\n"
	var running errgroup.Group
	var done atomic.Bool
	lines := 0
	running.Go(func() (err error) {
		for ; !done.Load() && lines < 1000 && err == nil; lines++ {
			_, err = mine.WriteString(line)
		}
		return errors.Join(err, mine.Close())
	})
	for range 12 {
		a.Flush()
		b.say(theirs, "b\n")
		require.NoError(t, theirs.Sync())
	}
	done.Store(true)
	require.NoError(t, running.Wait())
	require.Equal(t, lines, strings.Count(b.read("log"), line))
}

func TestAnAppendShowsToItsOwnSandboxAtOnceAndCanBeSynchronous(t *testing.T) {
	a, b := twoGuests(t)
	a.write("log", "0")
	reader, want := a.open("log", os.O_RDONLY), "0"
	for _, flags := range []int{0, os.O_SYNC} {
		f := a.open("log", os.O_APPEND|os.O_WRONLY|flags)
		for range 2 {
			a.say(f, "x")
			want += "x"
			data, err := io.ReadAll(io.NewSectionReader(reader, 0, 100))
			require.NoError(t, err)
			require.Equal(t, want, string(data))
		}
	}
	require.Equal(t, want, b.read("log"))
}

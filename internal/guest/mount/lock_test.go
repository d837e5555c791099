package mount_test

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

func flock(f *os.File, how int) error {
	for {
		if err := unix.Flock(int(f.Fd()), how); !errors.Is(err, syscall.EINTR) {
			return err
		}
	}
}

func setLock(f *os.File, kind int16, start, length int64) error {
	return unix.FcntlFlock(f.Fd(), unix.F_SETLK, &unix.Flock_t{Type: kind, Start: start, Len: length})
}

func TestALockMakesReadsAndWritesOfOpenFilesTakeTurns(t *testing.T) {
	a, b := twoGuests(t)
	a.write("count", "000")
	var running errgroup.Group
	for _, g := range []*guest{a, a, b} {
		f := g.open("count", os.O_RDWR)
		running.Go(func() (err error) {
			for i := 0; i < 20 && err == nil; i++ {
				err = flock(f, unix.LOCK_EX)
				text, err1 := io.ReadAll(io.NewSectionReader(f, 0, 10))
				n, err2 := strconv.Atoi(string(text))
				_, err3 := f.WriteAt(fmt.Appendf(nil, "%03d", n+1), 0)
				err = errors.Join(err, err1, err2, err3, flock(f, unix.LOCK_UN))
			}
			return err
		})
	}
	require.NoError(t, running.Wait())
	require.Equal(t, "060", b.read("count"))
	require.Empty(t, b.conflicts("count"))
}

func TestRangesAreLockedAsOnALocalDisk(t *testing.T) {
	a, b := twoGuests(t)
	mine, theirs := a.open("file", os.O_CREATE|os.O_RDWR), b.open("file", os.O_RDWR)
	require.NoError(t, errors.Join(setLock(mine, unix.F_WRLCK, 10, 0), setLock(mine, unix.F_UNLCK, 20, 10), setLock(mine, unix.F_RDLCK, 40, 10)))
	require.NoError(t, errors.Join(setLock(theirs, unix.F_WRLCK, 0, 10), setLock(theirs, unix.F_WRLCK, 20, 10), setLock(theirs, unix.F_RDLCK, 40, 10)))
	for _, start := range []int64{10, 19, 30, 45, 1 << 60} {
		require.ErrorIs(t, setLock(theirs, unix.F_WRLCK, start, 1), syscall.EAGAIN, start)
	}
	found := unix.Flock_t{Type: unix.F_RDLCK, Start: 15, Len: 1}
	require.NoError(t, unix.FcntlFlock(theirs.Fd(), unix.F_GETLK, &found))
	require.Equal(t, unix.Flock_t{Type: unix.F_WRLCK, Start: 10, Len: 10}, found)
	require.NoError(t, flock(theirs, unix.LOCK_EX|unix.LOCK_NB), "flock does not see fcntl")

	require.NoError(t, a.open("file", os.O_RDONLY).Close())
	require.NoError(t, setLock(theirs, unix.F_WRLCK, 0, 0), "any close ends a process's locks")
	require.NoError(t, theirs.Close())
	require.Eventually(t, func() bool { return flock(mine, unix.LOCK_EX|unix.LOCK_NB) == nil }, time.Minute, time.Millisecond)
}

func TestALockSurvivesARestoreUnlessAnotherHasTakenItFromTheDead(t *testing.T) {
	a, b := twoGuests(t)
	mine, theirs := a.open("file", os.O_CREATE|os.O_RDWR), b.open("file", os.O_RDWR)
	require.NoError(t, flock(mine, unix.LOCK_EX))
	a.say(mine, "under the lock")
	a.die("a")
	a.restore()
	require.ErrorIs(t, flock(theirs, unix.LOCK_SH|unix.LOCK_NB), syscall.EAGAIN)

	a.die("a")
	require.NoError(t, flock(theirs, unix.LOCK_EX|unix.LOCK_NB))
	a.restore()
	_, err := mine.WriteString("more")
	require.ErrorIs(t, err, syscall.EIO)
	require.ErrorIs(t, mine.Close(), syscall.EIO)
	require.Empty(t, b.read("file"))
	require.Equal(t, []string{"under the lock"}, b.conflicts("file"))
}

func eventuallyLocks(t *testing.T, f *os.File) {
	t.Helper()
	require.Eventually(t, func() bool { return setLock(f, unix.F_WRLCK, 0, 0) == nil }, time.Minute, time.Millisecond)
}

func TestWritesAreCommittedBeforeAReadersCloseEndsTheirLock(t *testing.T) {
	a, b := twoGuests(t)
	mine := a.open("file", os.O_CREATE|os.O_RDWR)
	require.NoError(t, setLock(mine, unix.F_WRLCK, 0, 0))
	a.say(mine, "under the lock")
	require.NoError(t, a.open("file", os.O_RDONLY).Close())
	require.NoError(t, setLock(b.open("file", os.O_RDWR), unix.F_WRLCK, 0, 0))
	require.Equal(t, "under the lock", b.read("file"))
}

func TestALockThatCouldNotBeGivenUpIsGivenUpLater(t *testing.T) {
	a, b := twoGuests(t)
	mine, theirs := a.open("file", os.O_CREATE|os.O_RDWR), b.open("file", os.O_RDWR)
	require.NoError(t, setLock(mine, unix.F_WRLCK, 0, 0))
	a.refusal.Store(uint32(syscall.ENOSPC))
	require.NoError(t, mine.Close())
	a.refusal.Store(0)
	eventuallyLocks(t, theirs)
}

func TestADriveThatIsGivenAgainDoesNotBringBackItsLocks(t *testing.T) {
	a, b := twoGuests(t)
	mine, theirs := a.open("file", os.O_CREATE|os.O_RDWR), b.open("file", os.O_RDWR)
	require.NoError(t, setLock(mine, unix.F_WRLCK, 0, 0))
	a.refusal.Store(uint32(syscall.EACCES))
	require.NoError(t, a.Set(nil, a.epoch.Load()))
	require.NoError(t, mine.Close())
	a.refusal.Store(0)
	a.mountOn(a.dir)
	eventuallyLocks(t, theirs)
}

func TestFilesThatStayOpenWhenTheirDriveMovesKeepTheirLocksAndWrites(t *testing.T) {
	a, b := twoGuests(t)
	old := a.open("file", os.O_CREATE|os.O_RDWR)
	require.NoError(t, flock(old, unix.LOCK_EX))
	a.mountOn(t.TempDir())
	t.Cleanup(func() { require.NoError(t, a.Set(nil, a.epoch.Load())) })
	require.ErrorIs(t, flock(a.open("file", os.O_RDWR), unix.LOCK_EX|unix.LOCK_NB), syscall.EAGAIN)
	a.say(old, "mine")
	a.Flush()
	require.Equal(t, "mine", b.read("file"))
}

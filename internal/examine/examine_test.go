package examine_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/internal/examine"
	"github.com/sandstate/sandstate/internal/guest/pid1/tools"
	"github.com/sandstate/sandstate/objectstore"
	"github.com/sandstate/sandstate/schemas"
)

const prepare = `mkdir -p /t/gone/deep /t/many /t/calm; cd /t
	for f in content grown mode owner moved touched rewritten same linked late gone/deep/f calm/edited calm/same; do echo old >$f; done
	touch -d '2020-01-01 00:00:00' content; ln -s one link; ln content twin
	cd many; seq 1000 1999 | xargs touch`

// change also leaves a file that is deleted but open, as running programs do,
// and ends with changes that only the journal knows of.
const change = `cd /t
	echo new | dd of=content conv=notrunc; touch -d '2020-01-01 00:00:00' content
	echo more | tee -a grown >>calm/edited; chmod 600 mode; chown 7 owner; mv moved new; ln -sfn two link; rm -r gone; mkfifo pipe
	touch touched; ln linked second-name; cp rewritten copy; mv copy rewritten
	touch "$(printf 'odd\n\033[2J\377 *')" -- -rf
	cd many; rm 10??; seq 2000 3999 | xargs touch
	echo kept | tee /data/file >/data/other
	echo orphan >/orphan; exec 3</orphan; rm /orphan; sleep 9999 &
	sync; chmod 700 /t/late; echo new | dd of=/t/journaled conv=fsync`

func TestOnRealGuests(t *testing.T) {
	if testing.Short() {
		t.Skip("`make test-long` runs it")
	}
	w := newWorld(t, prepare, change)
	t.Run("DiffListsEveryChange", w.diffListsEveryChange)
	t.Run("FilesystemsTellsDamagedFromMounted", w.filesystemsTellsDamagedFromMounted)
	t.Run("DiffFromNothingEndsWhenAsked", w.diffFromNothingEndsWhenAsked)
	t.Run("DiffOfAVolumeEndsWithItsContext", w.diffOfAVolumeEndsWithItsContext)
	t.Run("DiffRefusesADamagedFilesystem", w.diffRefusesADamagedFilesystem)
	t.Run("ALostFrameIsNotBlamedOnTheFilesystem", w.aLostFrameIsNotBlamedOnTheFilesystem)
	t.Run("AnInitrdWithoutTheToolIsNamed", w.anInitrdWithoutTheToolIsNamed)
	t.Run("AToolThatHangsIsGivenUp", w.aToolThatHangsIsGivenUp)
	t.Run("Resume", w.resume)
	t.Run("ResumeGivesUpOnASilentGuest", w.resumeGivesUpOnASilentGuest)
}

func (w *world) diff(ctx context.Context, before, after objectstore.Blob) (lines []string, err error) {
	err = examine.Diff(ctx, w.launcher, w.after, before, after, func(c examine.Change) error {
		lines = append(lines, fmt.Sprint(c.Change, " ", c.Type, " ", c.Size, " ", c.Path))
		return nil
	})
	return lines, err
}

func (w *world) diffListsEveryChange(t *testing.T) {
	defer w.leavesNoTrace(t)()
	want := []string{
		"added file 0 /t/-rf", "changed file 9 /t/calm/edited", "changed file 4 /t/content",
		"removed dir 0 /t/gone", "removed dir 0 /t/gone/deep", "removed file 4 /t/gone/deep/f",
		"changed file 9 /t/grown", "added file 4 /t/journaled", "changed file 4 /t/late", "changed symlink 3 /t/link",
	}
	for n := 1000; n < 1100; n++ {
		want = append(want, fmt.Sprint("removed file 0 /t/many/", n))
	}
	for n := 2000; n < 4000; n++ {
		want = append(want, fmt.Sprint("added file 0 /t/many/", n))
	}
	want = append(want, "changed file 4 /t/mode", "removed file 4 /t/moved", "added file 4 /t/new",
		"added file 0 /t/odd\n\x1b[2J\xff *", "changed file 4 /t/owner", "added other 0 /t/pipe",
		"added file 4 /t/second-name", "changed file 4 /t/twin")
	unreplayed := command(t, "debugfs", "-c", "-R", "ls /t", w.export(t, w.after.Disks[0]))
	require.Contains(t, unreplayed, "second-name")
	require.NotContains(t, unreplayed, "journaled")

	got, err := w.diff(patient(t), w.before.Disks[0], w.after.Disks[0])
	require.NoError(t, err)
	require.Equal(t, want, got)

	got, err = w.diff(patient(t), w.after.Disks[0], w.after.Disks[0])
	require.NoError(t, err)
	require.Empty(t, got)
}

func (w *world) diffFromNothingEndsWhenAsked(t *testing.T) {
	defer w.leavesNoTrace(t)()
	enough := errors.New("enough")
	var got []examine.Change
	err := examine.Diff(patient(t), w.launcher, w.after, objectstore.Blob{}, w.after.Disks[1], func(c examine.Change) error {
		if got = append(got, c); len(got) == 2 {
			return enough
		}
		return nil
	})
	require.Same(t, enough, err)
	require.Equal(t, []examine.Change{{Path: "/files", Change: "added", Type: "dir"}, {Path: "/files/file", Change: "added", Type: "file", Size: 5}}, got)
}

func (w *world) diffOfAVolumeEndsWithItsContext(t *testing.T) {
	defer w.leavesNoTrace(t)()
	ctx, cancel := context.WithCancel(patient(t))
	defer cancel()
	var got []examine.Change
	err := examine.Diff(ctx, w.launcher, w.after, w.before.Disks[1], w.after.Disks[1], func(c examine.Change) error {
		got = append(got, c)
		cancel()
		return nil
	})
	require.ErrorIs(t, err, context.Canceled)
	require.Equal(t, []examine.Change{{Path: "/files/file", Change: "added", Type: "file", Size: 5}}, got)
}

func (w *world) diffRefusesADamagedFilesystem(t *testing.T) {
	damaged := w.tampered(t, "clri /etc")
	// The kernel lists such a folder without its bad block, and returns no error.
	skipped := w.tampered(t, "expand_dir /bin", "zap_block -f /bin -p 0x55 0")
	defer w.leavesNoTrace(t)()
	_, err := w.diff(patient(t), w.before.Disks[0], damaged)
	requireError(t, err, schemas.CodeInvalid, `too damaged to compare`)
	require.ErrorContains(t, err, `"/etc"`)
	_, err = w.diff(patient(t), objectstore.Blob{}, skipped)
	requireError(t, err, schemas.CodeInvalid, `too damaged to compare`)
	require.ErrorContains(t, err, "checksum")
}

func (w *world) filesystemsTellsDamagedFromMounted(t *testing.T) {
	m := w.after.Cold()
	m.Disks = append(m.Disks, w.tampered(t, "sif /bin/busybox links_count 7"), w.blob(t, bytes.Repeat([]byte("junk"), 1000)))
	m.Disks = append(m.Disks, slices.Repeat(w.before.Disks[1:], 4)...)
	m.Disks = append(m.Disks, w.tampered(t, "clri /bin"))
	defer w.leavesNoTrace(t)()
	problems, err := examine.Filesystems(patient(t), w.launcher, m)
	require.NoError(t, err)
	reports := map[int]string{}
	for _, p := range problems {
		reports[p.Disk] = p.Report
	}
	require.Len(t, reports, 3, "%v", problems)
	require.Contains(t, reports[2], "ref count is 7")
	require.Contains(t, reports[3], "cannot be mounted")
	require.Contains(t, reports[8], "Entry 'bin'")
	require.Less(t, len(reports[8]), tools.MaxReport+100, "hundreds of files have lost their folder")

	m.Disks = append(m.Disks, m.Disks[0])
	_, err = examine.Filesystems(patient(t), w.launcher, m)
	requireError(t, err, schemas.CodeInvalid, "10 disks")
}

func (w *world) aLostFrameIsNotBlamedOnTheFilesystem(t *testing.T) {
	m, firstFrame := w.after.Cold(), w.lastStored(t)+1
	m.Disks = []objectstore.Blob{w.tampered(t, "mkdir /other")}
	require.NoError(t, w.bucket.DeleteMsg(t.Context(), firstFrame))
	defer w.leavesNoTrace(t)()
	_, err := examine.Filesystems(patient(t), w.launcher, m)
	requireError(t, err, schemas.CodeCorrupt, m.Disks[0].Layers[0])
}

func (w *world) anInitrdWithoutTheToolIsNamed(t *testing.T) {
	for why, head := range map[string][]byte{"too old": nil, "without e2fsck": tools.Entry(nil)} {
		_, err := examine.Filesystems(patient(t), w.launcher, w.withTools(t, head))
		requireError(t, err, schemas.CodeIncompatible, why)
	}
}

func (w *world) resume(t *testing.T) {
	noRoot := w.after.Cold()
	noRoot.Disks[0] = objectstore.Blob{Size: 1 << 20}
	defer w.leavesNoTrace(t)()
	ctx := patient(t)
	require.NoError(t, examine.Resume(ctx, w.launcher, spec, w.after, false, greeting(2)))
	require.NoError(t, examine.Resume(ctx, w.launcher, spec, w.after.Cold(), true, greeting(2)))

	requireError(t, examine.Resume(ctx, w.launcher, spec, w.after.Cold(), false, greeting(2)), schemas.CodeInvalid, "no saved memory")
	require.ErrorContains(t, examine.Resume(ctx, w.launcher, spec, noRoot, true, greeting(2)), "no usable ext4 filesystem")
	cut := w.after
	cut.Device = cut.Device[:len(cut.Device)/2]
	require.ErrorContains(t, examine.Resume(ctx, w.launcher, spec, cut, false, greeting(2)), "start the VMM")
	require.NoError(t, ctx.Err())
}

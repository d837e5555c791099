package archive_test

import (
	"archive/tar"
	"bytes"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/internal/archive"
)

// describe lists all that an archive carries of the tree below dir.
func describe(t testing.TB, dir string) (lines []string) {
	require.NoError(t, filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		if err != nil || path == dir {
			return err
		}
		detail, err := os.Readlink(path)
		if err != nil {
			data, _ := os.ReadFile(path)
			detail = fmt.Sprintf("%d %q", info.ModTime().UnixNano(), data)
		}
		lines = append(lines, fmt.Sprint(path[len(dir):], " ", info.Mode(), " ", detail))
		return nil
	}))
	return lines
}

func pack(t testing.TB, path string) []byte {
	var buf bytes.Buffer
	require.NoError(t, archive.Pack(&buf, path))
	return buf.Bytes()
}

func craft(t testing.TB, headers ...tar.Header) []byte {
	var buf bytes.Buffer
	w := tar.NewWriter(&buf)
	for _, h := range headers {
		require.NoError(t, w.WriteHeader(&h))
	}
	require.NoError(t, w.Close())
	return buf.Bytes()
}

func file(name string) tar.Header { return tar.Header{Typeflag: tar.TypeReg, Name: name, Mode: 0o666} }
func dir(name string) tar.Header  { return tar.Header{Typeflag: tar.TypeDir, Name: name, Mode: 0o777} }

func link(kind byte, name, target string) tar.Header {
	return tar.Header{Typeflag: kind, Name: name, Linkname: target}
}

func TestFolderSurvivesTheRoundTrip(t *testing.T) {
	from, to := t.TempDir(), filepath.Join(t.TempDir(), "new", "folder")
	require.NoError(t, os.MkdirAll(from+"/sub/empty", 0o750))
	for name, mode := range map[string]fs.FileMode{"sub/run": 0o755, "read-only": 0o400, strings.Repeat("é", 127): 0o644, "not\xffutf8\n": 0o600} {
		require.NoError(t, os.WriteFile(filepath.Join(from, name), []byte(name), mode))
	}
	require.NoError(t, os.Symlink("/no/where", from+"/dangling"))
	require.NoError(t, os.Symlink("sub", from+"/alias"))
	require.NoError(t, os.Chtimes(from+"/sub", time.Time{}, time.Unix(1e9, 123456789)))
	want := describe(t, from)
	require.NoError(t, syscall.Mkfifo(from+"/fifo", 0o600))

	for range 2 {
		require.NoError(t, archive.Unpack(bytes.NewReader(pack(t, from)), to))
		require.Equal(t, want, describe(t, to))
	}
	require.ErrorContains(t, archive.Pack(&bytes.Buffer{}, from+"/fifo"), "neither a file nor a folder")
	require.ErrorIs(t, archive.Pack(&bytes.Buffer{}, from+"/gone"), fs.ErrNotExist)
}

func TestTruncatedArchiveFailsAndLeavesFilesOldOrWhole(t *testing.T) {
	from, to := t.TempDir(), t.TempDir()
	fresh := strings.Repeat("new", 300)
	require.NoError(t, os.WriteFile(from+"/f", []byte(fresh), 0o644))
	whole := pack(t, from+"/f")
	for cut := 0; cut < len(whole); cut += 128 {
		require.NoError(t, os.WriteFile(to+"/f", []byte("old"), 0o644))
		require.ErrorIs(t, archive.Unpack(bytes.NewReader(whole[:cut]), to), archive.ErrInvalid, "cut at %d", cut)
		data, err := os.ReadFile(to + "/f")
		require.NoError(t, err)
		require.Contains(t, []string{"old", fresh}, string(data))
		require.Len(t, describe(t, to), 1)
	}
}

func TestPrivilegesAndDevicesAreDropped(t *testing.T) {
	to := t.TempDir()
	require.NoError(t, os.Chmod(to, 0o700))
	require.NoError(t, archive.Unpack(bytes.NewReader(craft(t,
		dir("./"),
		tar.Header{Typeflag: tar.TypeReg, Name: "deep/suid", Mode: 0o7755, Uid: 4242},
		link(tar.TypeLink, "same", "deep/suid"), link(tar.TypeLink, "same", "deep/suid"),
		tar.Header{Typeflag: tar.TypeChar, Name: "device"},
	)), to))
	require.Len(t, describe(t, to), 3)
	info, err := os.Stat(to + "/same")
	require.NoError(t, err)
	require.EqualValues(t, 0o755, info.Mode())
	require.EqualValues(t, os.Getuid(), info.Sys().(*syscall.Stat_t).Uid)
	info, err = os.Stat(to)
	require.NoError(t, err)
	require.EqualValues(t, 0o700, info.Mode().Perm())
}

func TestErrorsQuoteTheArchivesNames(t *testing.T) {
	err := archive.Unpack(bytes.NewReader(craft(t, file("\x1b[2J"), file("\x1b[2J/below"))), t.TempDir())
	require.ErrorIs(t, err, syscall.ENOTDIR)
	require.NotContains(t, err.Error(), "\x1b")
}

func FuzzNothingOutsideChanges(f *testing.F) {
	for _, headers := range [][]tar.Header{
		{file("../outside/victim")},
		{file("a/../../outside/new")},
		{link(tar.TypeSymlink, "l", "../outside"), file("l/victim")},
		{link(tar.TypeSymlink, "l", "../outside"), dir("l/")},
		{link(tar.TypeSymlink, "l", "../outside/victim"), file("l")},
		{link(tar.TypeLink, "l", "../outside/victim"), file("l")},
		{link(tar.TypeSymlink, "l", "../outside"), link(tar.TypeLink, "h", "l/victim")},
		{link(tar.TypeSymlink, "l", "."), dir("l/outside/"), link(tar.TypeSymlink, "l", "..")},
		{file("planted/victim")},
		{file(".")},
	} {
		f.Add(craft(f, headers...))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		top := t.TempDir()
		require.NoError(t, os.Mkdir(top+"/outside", 0o700))
		require.NoError(t, os.WriteFile(top+"/outside/victim", []byte("safe"), 0o600))
		require.NoError(t, os.Mkdir(top+"/to", 0o700))
		require.NoError(t, os.Symlink(top+"/outside", top+"/to/planted"))
		outside := func() (lines []string) {
			for _, line := range describe(t, top) {
				if !strings.HasPrefix(line, "/to") {
					lines = append(lines, line)
				}
			}
			return lines
		}
		before := outside()
		_ = archive.Unpack(bytes.NewReader(data), top+"/to")
		require.Equal(t, before, outside())
	})
}

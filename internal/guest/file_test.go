package guest_test

import (
	"bytes"
	"os"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/internal/archive"
	"github.com/sandstate/sandstate/internal/guestproto"
	"github.com/sandstate/sandstate/schemas"
)

func (b *box) write(req guestproto.WriteRequest) guestproto.WriteResult {
	res, err := b.Write(b.ctx, req)
	require.NoError(b.t, err)
	return res
}

func (b *box) read(req guestproto.ReadRequest) guestproto.ReadResult {
	res, err := b.Read(b.ctx, req)
	require.NoError(b.t, err)
	return res
}

func (b *box) text(path string) string {
	return string(b.read(guestproto.ReadRequest{Path: path}).Data)
}

func TestFileAppearsWithItsLastPiece(t *testing.T) {
	b := newBox(t)
	path := b.put("f", "old", 0o700)
	piece := func(offset int64, data string, more bool) guestproto.WriteRequest {
		return guestproto.WriteRequest{Transfer: "t", Path: "f", Offset: offset, Data: []byte(data), More: more}
	}
	_, err := b.Write(b.ctx, piece(3, "def", true))
	require.Zero(t, *requireCode(t, schemas.CodeInterrupted, err).Offset)
	b.write(piece(0, "abc", true))
	b.write(piece(0, "abc", true))
	b.restore(2)
	_, err = b.Write(b.ctx, piece(6, "g", false))
	require.EqualValues(t, 3, *requireCode(t, schemas.CodeInterrupted, err).Offset)
	require.Equal(t, "old", b.text("f"))

	want := guestproto.WriteResult{Path: path, Size: 7}
	require.Equal(t, want, b.write(piece(2, "cdefg", false)))
	res := b.read(guestproto.ReadRequest{Path: path})
	require.Equal(t, "abcdefg", string(res.Data))
	require.EqualValues(t, 0o700, res.Mode)

	b.put("f", "changed since", 0o700)
	require.Equal(t, want, b.write(piece(2, "cdefg", false)))
	require.Equal(t, "changed since", b.text("f"))
}

func TestWriteMakesParentsAndFollowsLinks(t *testing.T) {
	b := newBox(t)
	require.NoError(t, os.Symlink("a/b/target", b.home+"/link"))
	b.write(guestproto.WriteRequest{Path: "link"})
	require.EqualValues(t, 0o644, b.read(guestproto.ReadRequest{Path: "a/b/target"}).Mode)
	b.write(guestproto.WriteRequest{Path: "link", Mode: 0o600, Data: []byte("x")})
	require.EqualValues(t, 0o600, b.read(guestproto.ReadRequest{Path: "a/b/target"}).Mode)
	require.Equal(t, "x", b.text("a/b/target"))
}

func TestBadPathsAreRefusedWithoutHanging(t *testing.T) {
	b := newBox(t)
	b.put("dir/file", "", 0o644)
	require.NoError(t, syscall.Mkfifo(b.home+"/fifo", 0o600))
	require.NoError(t, os.Symlink("loop", b.home+"/loop"))
	for _, path := range []string{"", "a\x00", "dir", "new/", "fifo", "loop", "dir/file/below"} {
		_, err := b.Write(b.ctx, guestproto.WriteRequest{Transfer: "t", Path: path})
		requireCode(t, schemas.CodeInvalid, err)
	}
	for path, code := range map[string]schemas.Code{
		"fifo": schemas.CodeInvalid, "/dev/zero": schemas.CodeInvalid, "gone": schemas.CodeNotFound, "dir/file/below": schemas.CodeNotFound,
	} {
		for _, tar := range []bool{false, true} {
			_, err := b.Read(b.ctx, guestproto.ReadRequest{Transfer: "t", Path: path, Tar: tar})
			requireCode(t, code, err)
		}
	}
}

func TestReadKnowsWhereAFileEnds(t *testing.T) {
	b := newBox(t)
	b.put("f", "abcd", 0o644)
	for offset, want := range map[int64]string{0: "ab true", 2: "cd false", 9: " false"} {
		res := b.read(guestproto.ReadRequest{Path: "f", Offset: offset, Limit: 2})
		require.Equal(t, want, string(res.Data)+" "+strconv.FormatBool(res.More))
		require.EqualValues(t, 4, res.Size)
	}
	res := b.read(guestproto.ReadRequest{Path: "/proc/self/status", Offset: 1, Limit: 3})
	require.Equal(t, "ame", string(res.Data))
	require.True(t, res.More)
	require.True(t, b.read(guestproto.ReadRequest{Path: "."}).Dir)
}

func TestAbandonedUploadsAreBoundedAndLeaveNothing(t *testing.T) {
	b := newBox(t)
	for i := range 65 {
		b.write(guestproto.WriteRequest{Transfer: strconv.Itoa(i), Path: "f", Data: []byte("x"), More: true})
	}
	_, err := b.Write(b.ctx, guestproto.WriteRequest{Transfer: "0", Path: "f", Offset: 1})
	require.Zero(t, *requireCode(t, schemas.CodeInterrupted, err).Offset)
	b.write(guestproto.WriteRequest{Transfer: "1", Path: "f", Offset: 1})
	names, err := filepath.Glob(b.home + "/*")
	require.NoError(t, err)
	require.Equal(t, []string{b.home + "/f"}, names)
}

func TestFolderTravelsBothWays(t *testing.T) {
	b := newBox(t)
	data := noise(1 << 20)
	b.put("from/sub/big", string(data), 0o755)
	var want, got bytes.Buffer
	require.NoError(t, archive.Pack(&want, b.home+"/from"))

	for req := (guestproto.ReadRequest{Transfer: "down", Path: "from", Tar: true, Limit: 300_000}); ; {
		res := b.read(req)
		require.Equal(t, res, b.read(req), "the latest piece can be read again")
		got.Write(res.Data)
		b.write(guestproto.WriteRequest{Transfer: "up", Path: "to", Tar: true, Offset: req.Offset, Data: res.Data, More: res.More})
		if req.Offset += int64(len(res.Data)); !res.More {
			break
		}
	}
	require.True(t, bytes.Equal(want.Bytes(), got.Bytes()))
	copied, err := os.ReadFile(b.home + "/to/sub/big")
	require.NoError(t, err)
	require.True(t, bytes.Equal(data, copied))

	_, err = b.Write(b.ctx, guestproto.WriteRequest{Transfer: "cut", Path: "cut", Tar: true, Data: want.Bytes()[:100_000]})
	require.Contains(t, requireCode(t, schemas.CodeInvalid, err).Message, "truncated")
	require.NoFileExists(t, b.home+"/cut/sub/big")
}

func TestTarDownloadDoesNotCrossEpochs(t *testing.T) {
	b := newBox(t)
	req := guestproto.ReadRequest{Transfer: "t", Path: ".", Tar: true, Limit: 100}
	b.read(req)
	b.restore(1)
	req.Offset = 100
	require.True(t, b.read(req).More)
	b.restore(2)
	req.Offset = 200
	_, err := b.Read(b.ctx, req)
	requireCode(t, schemas.CodeInterrupted, err)
}

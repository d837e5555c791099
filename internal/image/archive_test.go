package image

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/schemas"
)

func requestFor(content string) *schemas.ImportRequest {
	return &schemas.ImportRequest{SHA256: fmt.Sprintf("%x", sha256.Sum256([]byte(content))), Size: int64(len(content))}
}

func requireLacking(t *testing.T, offset int64, err error) {
	t.Helper()
	e, ok := errors.AsType[*schemas.Error](err)
	require.True(t, ok && e.Code == schemas.CodeInterrupted, "%v", err)
	require.Equal(t, offset, *e.Offset)
}

func TestPiecesMayRepeatButNotSkip(t *testing.T) {
	var in Inbox
	dir, app, req := t.TempDir(), Address("a", "app"), requestFor("abcdef")
	send := func(offset int64, data string) error {
		_, err := in.Receive(app, &schemas.UploadRequest{SHA256: req.SHA256, Offset: offset, DataBase64: []byte(data)})
		return err
	}
	claim := func(address schemas.Address) error { _, err := in.Claim(dir, address, req); return err }
	requireLacking(t, 0, send(0, "ab"))
	require.Empty(t, in.archives, "a stray piece starts nothing")
	requireLacking(t, 0, claim(app))
	require.NoError(t, errors.Join(send(0, "ab"), send(0, "ab"), send(1, "bc"), send(0, "a")))
	requireLacking(t, 3, send(4, "ef"))
	requireLacking(t, 3, claim(app))
	require.NoError(t, send(3, "def"))
	requireLacking(t, 0, claim(Address("b", "app")))

	a, err := in.Claim(dir, app, req)
	require.NoError(t, err)
	other, err := in.Claim(dir, app, req)
	require.NoError(t, err)
	other.Release(true)
	data, err := io.ReadAll(a.Reader())
	require.NoError(t, err)
	require.Equal(t, "abcdef", string(data))
	a.Release(false)
	require.ErrorIs(t, a.file.Close(), os.ErrClosed)

	requireLacking(t, 0, claim(app))
	require.NoError(t, send(0, "abcdeX"))
	require.ErrorContains(t, claim(app), "does not match")
	requireLacking(t, 0, claim(app))
	require.ErrorContains(t, send(0, "abcdefg"), "beyond")
}

func TestAbandonedArchivesAreBoundedAndExpire(t *testing.T) {
	var in Inbox
	dir := t.TempDir()
	claim := func(i int) error { _, err := in.Claim(dir, Address("a", "app"), requestFor(fmt.Sprint(i))); return err }
	for i := range maxArchives {
		requireLacking(t, 0, claim(i))
	}
	require.Equal(t, schemas.CodeNoCapacity, schemas.CodeOf(claim(maxArchives)))
	in.life = time.Millisecond
	requireLacking(t, 0, claim(0))
	require.Eventually(t, func() bool { return schemas.CodeOf(claim(maxArchives)) == schemas.CodeInterrupted }, time.Minute, time.Millisecond)
}

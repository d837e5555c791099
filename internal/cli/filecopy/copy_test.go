package filecopy_test

import (
	"archive/tar"
	"bytes"
	"io/fs"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/client"
	"github.com/sandstate/sandstate/internal/cli/filecopy"
	"github.com/sandstate/sandstate/internal/hosttest"
	"github.com/sandstate/sandstate/internal/natstest"
	"github.com/sandstate/sandstate/schemas"
)

// start changes to an empty folder, and returns a scripted host and cp.
func start(t *testing.T) (*hosttest.Host, func(src, dst string) error) {
	t.Chdir(t.TempDir())
	server := natstest.Start(t, 1)
	c, err := client.New(server.Connect().Conn())
	require.NoError(t, err)
	h := hosttest.Start(t, server.URL())
	hosttest.Script[struct{}](h, schemas.VerbGet, schemas.Sandbox{Name: "web"})
	return h.Serve(), func(source, destination string) error {
		src, dst, err := filecopy.Parse(source, destination)
		require.NoError(t, err)
		_, err = filecopy.Copier{Client: c, Key: client.IdempotencyKey(""), Progress: func(_, _ int64) {}}.Copy(t.Context(), src, dst)
		return err
	}
}

func serveFolder(t *testing.T, h *hosttest.Host, entries ...tar.Header) {
	var buf bytes.Buffer
	w := tar.NewWriter(&buf)
	for _, entry := range entries {
		require.NoError(t, w.WriteHeader(&entry))
	}
	require.NoError(t, w.Close())
	serveType(h, schemas.FileDir, 0o755)
	hosttest.Script[schemas.ReadRequest](h, schemas.VerbRead, schemas.ReadReply{Dir: true, DataBase64: buf.Bytes()})
}

func serveType(h *hosttest.Host, fileType string, mode uint32) {
	hosttest.Script[schemas.StatRequest](h, schemas.VerbStat, schemas.FileEntry{Type: fileType, Mode: mode})
}

func names(t *testing.T, dir string) (found []string) {
	entries, err := os.ReadDir(dir)
	require.NoError(t, err)
	for _, e := range entries {
		found = append(found, e.Name())
	}
	return found
}

func TestParse(t *testing.T) {
	for text, want := range map[string]filecopy.Place{
		"web:":       {Name: "web", Path: "."},
		"web:~/a":    {Name: "web", Path: "/root/a"},
		"web:/a:b":   {Name: "web", Path: "/a:b"},
		"./web:a":    {Path: "./web:a"},
		"/logs/1:30": {Path: "/logs/1:30"},
	} {
		got, _, err := filecopy.Parse(text, "other:")
		require.NoError(t, err)
		assert.Equal(t, want, got)
	}
}

func TestGuestCannotWriteOutsideTheDestination(t *testing.T) {
	h, cp := start(t)
	require.NoError(t, os.Mkdir("private", 0o700))
	link := tar.Header{Typeflag: tar.TypeSymlink, Name: "link", Linkname: "../private"}

	serveFolder(t, h, tar.Header{Name: "../private/f"})
	assert.ErrorContains(t, cp("web:d/.", "out"), "outside")
	serveFolder(t, h, link, tar.Header{Name: "link/f"})
	assert.Error(t, cp("web:d/.", "out"))

	// Nor does a link that one copy left lead the next one out.
	serveFolder(t, h, link, tar.Header{Typeflag: tar.TypeSymlink, Name: "file", Linkname: "../private/f"})
	require.NoError(t, cp("web:d/.", "out"))
	serveFolder(t, h, tar.Header{Name: "f"})
	assert.ErrorContains(t, cp("web:link", "out"), "symbolic link")
	serveType(h, schemas.FileRegular, 0o4700)
	hosttest.Script[schemas.ReadRequest](h, schemas.VerbRead, schemas.ReadReply{Data: "x", Size: 1, Next: 1, Mode: 0o4700})
	require.NoError(t, cp("web:file", "out"))

	assert.Empty(t, names(t, "private"))
	info, err := os.Lstat("out/file")
	require.NoError(t, err)
	assert.Equal(t, fs.FileMode(0o700), info.Mode())
}

func TestDownloadIsWholeOrAbsent(t *testing.T) {
	h, cp := start(t)
	require.NoError(t, os.WriteFile("f", []byte("old"), 0o600))
	first := schemas.ReadReply{Data: "ne", Next: 2, More: true, Size: 3, Mode: 0o600}
	contents := func() string {
		assert.Equal(t, []string{"f"}, names(t, "."))
		data, err := os.ReadFile("f")
		require.NoError(t, err)
		return string(data)
	}

	// An old agent has no stat, and the first read stands in for it.
	hosttest.Script[schemas.StatRequest](h, schemas.VerbStat, schemas.Errorf(schemas.CodeIncompatible, "no stat"))
	hosttest.Script[schemas.ReadRequest](h, schemas.VerbRead, first, first, schemas.Errorf(schemas.CodeCorrupt, "bad layer"))
	assert.Equal(t, schemas.CodeCorrupt, schemas.CodeOf(cp("web:f", "f")))
	assert.Equal(t, "old", contents())

	hosttest.Script[schemas.ReadRequest](h, schemas.VerbRead,
		first, first, schemas.Errorf(schemas.CodeInterrupted, "recovered"), first, schemas.ReadReply{Data: "w", Next: 3, Size: 3})
	require.NoError(t, cp("web:f", "f"))
	assert.Equal(t, "new", contents())
}

func TestLostUploadStartsOver(t *testing.T) {
	h, cp := start(t)
	require.NoError(t, os.MkdirAll("site/a", 0o755))
	serveType(h, schemas.FileDir, 0o755)
	stored := make(chan schemas.WriteRequest, 1)
	hosttest.On(h, schemas.VerbWrite, func(req schemas.WriteRequest, n int) (schemas.WriteReply, error) {
		if n == 0 {
			return schemas.WriteReply{}, schemas.Errorf(schemas.CodeInterrupted, "recovered")
		}
		stored <- req
		return schemas.WriteReply{}, nil
	})
	require.NoError(t, cp("site/", "web:/srv"))
	req := <-stored
	assert.Equal(t, "/srv/site", req.Path)
	entry, err := tar.NewReader(bytes.NewReader(req.DataBase64)).Next()
	require.NoError(t, err)
	assert.Equal(t, "a/", entry.Name)
}

package drive

import (
	"archive/tar"
	"bytes"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/client"
	"github.com/sandstate/sandstate/internal/hosttest"
	"github.com/sandstate/sandstate/internal/natstest"
	"github.com/sandstate/sandstate/internal/table"
	"github.com/sandstate/sandstate/schemas"
)

func serve[Request any](t *testing.T, h *hosttest.Host, d *Drives, verb string) {
	hosttest.On(h, verb, func(req Request, _ int) (any, error) { return d.Handle(t.Context(), address, &req, table.Cause{}) })
}

func TestATarStaysInItsFolder(t *testing.T) {
	d, server, ctx := newDrives(t), natstest.Start(t, 1), t.Context()
	h := hosttest.Start(t, server.URL())
	serve[schemas.StatRequest](t, h, d, schemas.VerbStat)
	serve[schemas.MkdirRequest](t, h, d, schemas.VerbMkdir)
	serve[schemas.SymlinkRequest](t, h, d, schemas.VerbSymlink)
	serve[schemas.RemovePathRequest](t, h, d, schemas.VerbRemovePath)
	serve[schemas.DriveWriteRequest](t, h, d, schemas.VerbWrite)
	serve[schemas.DriveReadRequest](t, h, d, schemas.VerbRead)
	h.Serve()
	c, err := client.New(server.Connect().Conn())
	require.NoError(t, err)
	shared := c.Drive(address.Name)
	_, err = shared.WriteFile(ctx, "other/file", strings.NewReader("kept"), 0)
	require.NoError(t, err)

	link := func(name, target string) tar.Header {
		return tar.Header{Typeflag: tar.TypeSymlink, Name: name, Linkname: target}
	}
	for name, c := range map[string]struct {
		entries []tar.Header
		code    schemas.Code
	}{
		"through":  {[]tar.Header{link("a", "/other"), {Name: "a/file"}}, schemas.CodeInvalid},
		"dangling": {[]tar.Header{link("a", "../other/new"), {Name: "a/b/file"}}, schemas.CodeInvalid},
		"turned":   {[]tar.Header{link("a", "."), {Name: "a/file"}, link("a", "/other"), {Name: "a/file"}}, schemas.CodeInvalid},
		"copied":   {[]tar.Header{link("a", "/other"), {Typeflag: tar.TypeLink, Name: "b", Linkname: "a/file"}}, schemas.CodeInvalid},
		"onto":     {[]tar.Header{link("a", "/other/file"), {Name: "a"}}, ""},
		"dots":     {[]tar.Header{link("a", "/other"), {Name: "a/../other/file"}}, ""},
		"within":   {[]tar.Header{{Name: "./"}, {Name: "b/"}, link("a", "b"), {Name: "a/c/file"}, {Typeflag: tar.TypeLink, Name: "d", Linkname: "b/c/file"}}, ""},
	} {
		var archive, kept bytes.Buffer
		w := tar.NewWriter(&archive)
		for _, entry := range c.entries {
			require.NoError(t, w.WriteHeader(&entry))
		}
		require.NoError(t, w.Close())
		_, err := shared.WriteTar(ctx, name, &archive)
		require.Equal(t, c.code, schemas.CodeOf(err), "%s: %v", name, err)
		_, err = shared.ReadFile(ctx, "other/file", &kept)
		require.NoError(t, err)
		require.Equal(t, "kept", kept.String(), name)
	}
}

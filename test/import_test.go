package test

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/client"
	"github.com/sandstate/sandstate/events"
	"github.com/sandstate/sandstate/internal/guestos/guestostest"
	"github.com/sandstate/sandstate/internal/guestos/tool"
	"github.com/sandstate/sandstate/internal/image"
	"github.com/sandstate/sandstate/internal/oci/ocitest"
	"github.com/sandstate/sandstate/internal/schematest"
	"github.com/sandstate/sandstate/schemas"
)

const hostPlatform = "linux/" + runtime.GOARCH

// busybox returns the program that the image tiny is made of.
func busybox(t testing.TB) string {
	disk := guestostest.Assets(t).Images["tiny"]
	program, _, err := tool.Run(t.Context(), tool.Command(t.Context(), "", "debugfs", "-R", "cat /bin/busybox", disk))
	require.NoError(t, err)
	require.NotEmpty(t, program)
	return program
}

// shellRoot has a shell, and more.
func shellRoot(t testing.TB, more ...ocitest.Entry) []byte {
	entries := []ocitest.Entry{ocitest.File("usr/bin/busybox", busybox(t)), ocitest.Symlink("bin", "usr/bin")}
	for applet := range strings.FieldsSeq("sh cat ls stat readlink sha256sum") {
		entries = append(entries, ocitest.Symlink("usr/bin/"+applet, "busybox"))
	}
	return ocitest.Tar(t, append(entries, more...)...)
}

func (w *world) importTar(name string, root []byte, req schemas.ImportRequest, opts ...client.CallOption) (schemas.Image, error) {
	return w.client.Image(name).Import(w.ctx, bytes.NewReader(root), req, opts...)
}

// imageLog returns an image's events as they are stored, each checked against its schema.
func (w *world) imageLog(name string) (all []string) {
	stream, err := w.js.Stream(w.ctx, schemas.LogStream)
	require.NoError(w.t, err)
	address := image.Address(schemas.DefaultNamespace, name)
	v, err := events.NewLog(w.js, image.Apply).Load(w.ctx, address)
	require.NoError(w.t, err)
	for next := uint64(1); uint64(len(all)) < v.Sequence(); {
		var m *jetstream.RawStreamMsg
		await(w.t, "a replica to have the event", func() bool {
			m, err = stream.GetMsg(w.ctx, next, jetstream.WithGetMsgSubject("sandstate.log."+address.String()))
			return err == nil
		})
		require.NoError(w.t, schematest.ValidateEvent(m.Data))
		all, next = append(all, string(m.Data)), m.Sequence+1
	}
	return all
}

// importFiles lists the temporary files of imports that the agent has open.
func (h *host) importFiles() (open []string) {
	links, err := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", h.cmd.Process.Pid))
	require.NoError(h.t, err)
	require.NotEmpty(h.t, links)
	for _, link := range links {
		if target, _ := os.Readlink(link); strings.Contains(target, "sandstate-image-") {
			open = append(open, target)
		}
	}
	return open
}

func TestImportedImageIsWhatAContainerWouldSee(t *testing.T) {
	w := newWorld(t, 1)
	a := w.host("a")
	before := w.storedBytes(blobStream)
	owned := ocitest.File("home/ann/tool", "first")
	owned.Mode, owned.Uid, owned.Gid, owned.ModTime = 0o4750, 70000, 42, time.Unix(1_600_000_000, 0)
	// An ACL that gives the user 7 what the mode alone would deny.
	shared := ocitest.File("shared", "by acl")
	shared.Mode, shared.PAXRecords = 0o640, map[string]string{"SCHILY.xattr.user.note": "x", "SCHILY.xattr.system.posix_acl_access": "\x02\x00\x00\x00" +
		"\x01\x00\x06\x00\xff\xff\xff\xff\x02\x00\x04\x00\x07\x00\x00\x00\x04\x00\x00\x00\xff\xff\xff\xff\x10\x00\x04\x00\xff\xff\xff\xff\x20\x00\x00\x00\xff\xff\xff\xff"}
	lower := []ocitest.Entry{
		ocitest.File("run/db/stale.pid", "1"), ocitest.Symlink("run/link", "db"),
		owned, shared, ocitest.Link("twin", owned.Name), ocitest.File("gone", ""), ocitest.File("opaque/old", ""), ocitest.File("proc", ""),
		ocitest.File("etc/passwd", "root:x:0:0::/root:/bin/sh\nseven:x:7:7::/:/bin/sh\n"),
	}
	for i := range 1000 {
		lower = append(lower, ocitest.File(fmt.Sprint("many/", i), fmt.Sprint(i)))
	}
	upper := ocitest.Tar(t, ocitest.Link("third", "twin"), ocitest.File(owned.Name, "second"), ocitest.File(".wh.gone", ""),
		ocitest.File("opaque/new", ""), ocitest.File("opaque/.wh..wh..opq", ""), ocitest.File("bin/through", "link"),
		ocitest.File("../../escaped", "inside"), ocitest.File("line\nbreak", "text"))
	config := v1.Config{Env: []string{"TOKEN=hunter2", "BOTH=image", "PATH=/usr/bin"}, WorkingDir: "/srv/app"}
	registry, source := ocitest.NewRegistry(t, nil), ocitest.Image(t, hostPlatform, config, shellRoot(t, lower...), upper)
	tag := registry.Push(t, "team/app:v1", source)
	digest, err := source.Digest()
	require.NoError(t, err)

	w.env = []string{"DOCKER_CONFIG=" + registry.DockerConfig}
	require.Contains(t, w.must("image", "import", "app", tag, "--idempotency-key", "k"), "image app is imported from "+tag)
	w.must("image", "import", "app", tag, "--idempotency-key", "k")
	out, err := w.try("image", "import", "app", tag)
	require.Error(t, err)
	require.Contains(t, out, "--replace")
	require.Contains(t, w.must("image", "ls"), tag)
	require.Contains(t, w.must("image", "get", "app"), digest.String())
	require.Len(t, w.imageLog("app"), 1)
	require.NotRegexp(t, "hunter2|"+ocitest.Password, w.imageLog("app")[0])
	require.Empty(t, a.importFiles())

	w.collect()
	b := w.create("web", schemas.CreateRequest{Image: "app", Env: map[string]string{"BOTH": "sandbox"}})
	require.Equal(t, "hunter2 sandbox /srv/app", b.sh("echo $TOKEN $BOTH $PWD"))
	require.Equal(t, "4750 70000 42 2 1600000000", b.sh("stat -c '%a %u %g %h %Y' /third"))
	require.Equal(t, "firstfirstsecondlinkinsidetext777", b.sh("cat /twin /third /home/ann/tool /usr/bin/through /escaped /line?break /many/777"))
	require.Equal(t, "new\nusr/bin\n1777", b.sh("test ! -e /gone && ls -A /opaque && readlink /bin && stat -c %a /tmp"))
	require.Equal(t, "db", b.sh("test -d /run/db && ls -A /run/db && readlink /run/link"))
	asSeven, err := b.Exec(w.ctx, schemas.ExecRequest{Argv: []string{"cat", "/shared"}, User: "seven"}, client.Streams{})
	require.NoError(t, err)
	require.Equal(t, "by acl", asSeven.Stdout, asSeven.Stderr)
	b.sh("echo more >/many/new")
	_, err = b.Verify(w.ctx, schemas.VerifyRequest{})
	require.NoError(t, err)

	// An import takes the place of a committed image, memory and shape and all.
	_, err = w.client.Image("app").Commit(w.ctx, schemas.CommitRequest{Sandbox: "web", Replace: true})
	require.NoError(t, err)
	bare := exec.CommandContext(w.ctx, cli, "image", "import", "--server", w.url, "app", "-", "--replace", "--json")
	bare.Stdin = bytes.NewReader(ocitest.Tar(t, ocitest.File("echo", busybox(t))))
	reply, err := bare.Output()
	require.NoError(t, err)
	require.NoError(t, schematest.ValidateReply(schemas.KindImage, schemas.VerbImport, reply))
	var replaced schemas.Image
	require.NoError(t, json.Unmarshal(reply, &replaced))
	require.Equal(t, schemas.Image{Name: "app", Archs: []string{runtime.GOARCH}, Disk: replaced.Disk, Source: replaced.Source, UpdatedAt: replaced.UpdatedAt}, replaced)

	noShell := w.create("bare", schemas.CreateRequest{Image: "app"})
	said, err := noShell.Exec(w.ctx, schemas.ExecRequest{Argv: []string{"/echo", "no shell"}}, client.Streams{})
	require.NoError(t, err)
	require.Equal(t, "no shell\n", said.Stdout)
	_, err = noShell.try("true")
	requireCode(t, schemas.CodeNotFound, err)

	w.must("rm", "web", "bare")
	w.must("image", "rm", "app")
	w.collect()
	require.Equal(t, before, w.storedBytes(blobStream))
}

func TestFailedImportLeavesNothing(t *testing.T) {
	w := newWorld(t, 1)
	a := w.host("a")
	before := w.storedBytes(blobStream)
	other := map[string]string{"amd64": "arm64", "arm64": "amd64"}[runtime.GOARCH]
	good := ocitest.Tar(t, ocitest.File("bin/sh", ocitest.Program(runtime.GOARCH)), ocitest.File("data", strings.Repeat("x", 2*schemas.MaxPiece)))
	foreign := ocitest.Tar(t, ocitest.File("bin/sh", ocitest.Program(other)))
	var bomb bytes.Buffer
	require.NoError(t, tar.NewWriter(&bomb).WriteHeader(&tar.Header{Name: "bomb", Size: 1 << 40}))
	for _, c := range []struct {
		root []byte
		req  schemas.ImportRequest
		code schemas.Code
		text string
	}{
		{foreign, schemas.ImportRequest{}, schemas.CodeIncompatible, "architecture " + other},
		{good, schemas.ImportRequest{Arch: other}, schemas.CodeIncompatible, "architecture " + other},
		{good[:len(good)-1024], schemas.ImportRequest{}, schemas.CodeInvalid, "cut short"},
		{good, schemas.ImportRequest{SHA256: strings.Repeat("0", 64)}, schemas.CodeInvalid, "does not match"},
		{good, schemas.ImportRequest{Cwd: "data"}, schemas.CodeInvalid, "not a folder"},
		{bomb.Bytes(), schemas.ImportRequest{}, schemas.CodeTooLarge, "32GiB"},
		{good, schemas.ImportRequest{Env: map[string]string{"K": strings.Repeat("\x01", 50_000)}}, schemas.CodeTooLarge, "environment"},
		{[]byte("\xfd7zXZ\x00"), schemas.ImportRequest{}, schemas.CodeInvalid, "gzip or zstd"},
		{nil, schemas.ImportRequest{}, schemas.CodeInvalid, "empty"},
	} {
		_, err := w.importTar("app", c.root, c.req)
		requireCode(t, c.code, err)
		require.ErrorContains(t, err, c.text)
	}
	_, err := w.importTar("tiny", good, schemas.ImportRequest{})
	requireCode(t, schemas.CodeAlreadyExists, err)

	temp, file := t.TempDir(), filepath.Join(t.TempDir(), "root.tar")
	w.env = []string{"TMPDIR=" + temp}
	for text, data := range map[string][]byte{"wrong architecture": foreign, "cut short": good[:5000]} {
		require.NoError(t, os.WriteFile(file, data, 0o600))
		out, err := w.try("image", "import", "app", file)
		require.Error(t, err)
		require.Contains(t, out, text)
	}
	left, err := os.ReadDir(temp)
	require.NoError(t, err)
	require.Empty(t, left)
	require.Empty(t, a.importFiles())
	require.Empty(t, w.imageLog("app"))
	require.Equal(t, before, w.storedBytes(blobStream))

	w.leaveRoom(64 << 10)
	_, err = w.importTar("app", shellRoot(t), schemas.ImportRequest{})
	requireCode(t, schemas.CodeStorageFull, err)
	w.collect()
	require.Equal(t, before, w.storedBytes(blobStream))
	require.Empty(t, a.importFiles())
}

// countingReader tells how much of a tar was sent.
type countingReader struct {
	io.ReadSeeker
	read int
}

func (c *countingReader) Read(p []byte) (int, error) {
	n, err := c.ReadSeeker.Read(p)
	c.read += n
	return n, err
}

func TestImportOutlastsItsHost(t *testing.T) {
	skipIfShort(t)
	eachSize(t, func(t *testing.T, w *world) {
		before := w.storedBytes(blobStream)
		noise := make([]byte, 3*schemas.MaxPiece)
		_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
		root := shellRoot(t, ocitest.File("noise", string(noise)))
		req := schemas.ImportRequest{SHA256: fmt.Sprintf("%x", sha256.Sum256(root)), Size: int64(len(root)), Env: map[string]string{"K": "v"}}
		points := []string{"import-piece", "import-stored", "import-logged"}
		if testing.Short() {
			points = points[1:2]
		}
		r := &relay{w: w}
		r.next()
		for _, point := range points {
			key := client.IdempotencyKey(point)
			first, err := crash(r, point, func() (schemas.Image, error) { return w.importTar(point, root, req, key) })
			require.NoError(t, err)

			again := &countingReader{ReadSeeker: bytes.NewReader(root)}
			repeat, err := w.client.Image(point).Import(w.ctx, again, req, key)
			require.NoError(t, err)
			require.Equal(t, first, repeat)
			require.Zero(t, again.read)
			require.Len(t, w.imageLog(point), 1)
			changed := req
			changed.Env = map[string]string{"K": "other"}
			_, err = w.importTar(point, root, changed, key)
			requireCode(t, schemas.CodeConflict, err)
		}

		// With two hosts, some pieces come by way of the other.
		w.host("second")
		_, err := w.importTar(points[0], root, schemas.ImportRequest{Replace: true})
		require.NoError(t, err)
		w.collect()
		if !testing.Short() {
			for i, point := range points {
				b := w.create(fmt.Sprint("web", i), schemas.CreateRequest{Image: point})
				require.Equal(t, fmt.Sprintf("%x  /noise", sha256.Sum256(noise)), b.sh("sha256sum /noise"))
				b.remove()
			}
		}
		w.must(append([]string{"image", "rm"}, points...)...)
		w.collect()
		require.Equal(t, before, w.storedBytes(blobStream))
	})
}

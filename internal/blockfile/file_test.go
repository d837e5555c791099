package blockfile

import (
	"bytes"
	"context"
	"math/rand/v2"
	"os/exec"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"github.com/sandstate/sandstate/internal/natstest"
	"github.com/sandstate/sandstate/objectstore"
	"github.com/sandstate/sandstate/schemas"
)

func drawRange(t *rapid.T, size int) (off, n int) {
	unit := rapid.SampledFrom([]int{pageSize, 512, 1}).Draw(t, "unit")
	off = rapid.IntRange(0, (size-1)/unit).Draw(t, "off") * unit
	return off, min(rapid.IntRange(1, size/unit+1).Draw(t, "n")*unit, size-off)
}

func TestAFileIsLikeAByteArrayAndCapturesAreInstants(t *testing.T) {
	natstest.Each(t, func(t *testing.T, c *natstest.Cluster) {
		h, ctx := startHost(t, c), t.Context()
		cancelled, cancel := context.WithCancel(ctx)
		cancel()
		rapid.Check(t, func(outer *rapid.T) {
			model := noise(0, rapid.IntRange(0, 150).Draw(outer, "pages")*pageSize+rapid.IntRange(1, pageSize).Draw(outer, "tail"))
			blob, stored := h.blobOf(outer, model), slices.Clone(model)
			f, user := h.attach(outer, blob)
			var capture *Capture
			var captured []byte
			change := func(op string) func(*rapid.T) {
				return func(t *rapid.T) {
					off, n := drawRange(t, len(model))
					r := request{Op: op, Off: int64(off), N: int64(n)}
					if op == "write" || op == "store" {
						r.Data = noise(rapid.Byte().Draw(t, "seed"), n)
					}
					user.do(t, r)
					clear(model[off:][:n])
					copy(model[off:], r.Data)
				}
			}
			read := func(op string) func(*rapid.T) {
				return func(t *rapid.T) {
					off, n := drawRange(t, len(model))
					user.do(t, request{Op: "forget"})
					require.True(t, bytes.Equal(model[off:][:n], user.do(t, request{Op: op, Off: int64(off), N: int64(n)})))
				}
			}
			upload := func(t *rapid.T) {
				if capture == nil {
					t.Skip()
				}
				var err error
				blob, err = capture.Upload(ctx, owner)
				require.NoError(t, err)
				h.requireBlob(t, blob, captured)
				stored = captured
			}
			outer.Repeat(map[string]func(*rapid.T){
				"write": change("write"), "store": change("store"), "punch": change("punch"), "zero": change("zero"),
				"read": read("read"), "load": read("load"), "upload": upload,
				"capture": func(t *rapid.T) {
					require.NoError(t, Flush(ctx, f))
					capture, captured = f.Capture(), slices.Clone(model)
				},
				"fail to upload": func(t *rapid.T) {
					if capture == nil {
						t.Skip()
					}
					_, err := capture.Upload(cancelled, owner)
					require.Error(t, err)
				},
				"reopen": func(t *rapid.T) {
					f.Close()
					user.kill()
					f, user = h.attach(outer, blob)
					capture, model = nil, slices.Clone(stored)
				},
			})
			h.requireBlob(outer, checkpoint(outer, f), model)
			require.Zero(outer, h.overlayBytes(outer))
		})
	})
}

func TestWritesDuringAnUploadAreNeitherInItNorLost(t *testing.T) {
	h := startHost(t, natstest.Start(t, 1))
	model := noise(0, 2<<20)
	f, user := h.attach(t, h.blobOf(t, model))
	random := rand.New(rand.NewPCG(1, 1))
	for round := range byte(8) {
		require.NoError(t, Flush(t.Context(), f))
		capture, captured := f.Capture(), slices.Clone(model)
		var blob objectstore.Blob
		var upload errgroup.Group
		upload.Go(func() (err error) {
			blob, err = capture.Upload(t.Context(), owner)
			return err
		})
		for range 100 {
			off, data := random.IntN(len(model)-10000), noise(round, 10000)
			user.do(t, request{Op: "write", Off: int64(off), Data: data})
			copy(model[off:], data)
		}
		require.NoError(t, upload.Wait())
		h.requireBlob(t, blob, captured)
	}
	h.requireBlob(t, checkpoint(t, f), model)
}

func TestRewritingTheSameBytesAddsNoLayer(t *testing.T) {
	h := startHost(t, natstest.Start(t, 1))
	data := noise(0, 1<<20)
	base := h.blobOf(t, data)
	f, user := h.attach(t, base)
	user.do(t, request{Op: "store", Data: data})
	require.Equal(t, base, checkpoint(t, f))
}

func TestATerabyteDiskCostsWhatIsUsed(t *testing.T) {
	h := startHost(t, natstest.Start(t, 1))
	blob := h.blobOf(t, noise(0, 1<<20))
	blob.Size = 1 << 40
	f, user := h.attach(t, blob)
	user.do(t, request{Op: "punch", N: blob.Size})
	user.do(t, request{Op: "write", Off: blob.Size - 3, Data: []byte("end")})
	require.Equal(t, unix.ENOSPC, user.try(t, request{Op: "write", Off: blob.Size, Data: []byte("x")}).Errno)
	require.Equal(t, unix.EPERM, user.try(t, request{Op: "truncate", N: 1}).Errno)
	require.Less(t, h.overlayBytes(t), 1<<16)

	_, user = h.attach(t, checkpoint(t, f))
	require.Less(t, h.store.Stats().StoredBytes, int64(1000))
	require.Equal(t, make([]byte, 100), user.do(t, request{Op: "read", N: 100}))
	require.Equal(t, "\x00end", string(user.do(t, request{Op: "read", Off: blob.Size - 4, N: 4})))
}

func TestScatteredFaultsFetchLittle(t *testing.T) {
	h := startHost(t, natstest.Start(t, 1))
	data := noise(0, 32<<20)
	_, user := h.attach(t, h.blobOf(t, data))
	user.do(t, request{Op: "want huge pages"})
	const touches = 40
	for _, page := range rand.New(rand.NewPCG(1, 1)).Perm(len(data) / pageSize)[:touches] {
		require.Equal(t, data[page*pageSize:][:8], user.do(t, request{Op: "load", Off: int64(page) * pageSize, N: 8}))
	}
	require.Less(t, h.store.Stats().FetchedBytes, int64(touches*64<<10))
}

func TestNamesAreFlatUniqueAndReusable(t *testing.T) {
	h := startHost(t, natstest.Start(t, 1))
	for _, name := range []string{"", "..", "a/b"} {
		_, err := h.Open(t.Context(), name, objectstore.Blob{})
		require.Equal(t, schemas.CodeInvalid, schemas.CodeOf(err), name)
	}
	for _, content := range []string{"first", "other"} {
		f, err := h.Open(t.Context(), "kernel", h.blobOf(t, []byte(content)))
		require.NoError(t, err)
		_, err = h.Open(t.Context(), "kernel", objectstore.Blob{})
		require.Equal(t, schemas.CodeAlreadyExists, schemas.CodeOf(err))
		out, err := exec.CommandContext(t.Context(), "sh", "-c", `ls "$0" && cat "$1"`, h.mount.path, f.Path()).CombinedOutput()
		require.NoError(t, err, "%s", out)
		require.Equal(t, "kernel\n"+content, string(out))
		f.Close()
		require.Error(t, Flush(t.Context(), f))
		require.NoError(t, f.Err())
		require.Empty(t, h.overlayFiles(t))
	}
}

func TestALargeUploadLeavesAnEmptyOverlayThatWorks(t *testing.T) {
	h := startHost(t, natstest.Start(t, 1))
	model := bytes.Repeat([]byte("overlay\n"), 2<<20)
	f, user := h.attach(t, objectstore.Blob{Size: int64(len(model))})
	user.do(t, request{Op: "store", Data: model})
	h.requireBlob(t, checkpoint(t, f), model)
	require.Len(t, h.overlayFiles(t), 1)
	require.Zero(t, h.overlayBytes(t))

	user.do(t, request{Op: "write", Off: 5000, Data: []byte("again")})
	copy(model[5000:], "again")
	h.requireBlob(t, checkpoint(t, f), model)
	f.Close()
	require.Empty(t, h.overlayFiles(t))
}

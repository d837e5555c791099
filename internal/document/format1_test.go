package document_test

import (
	"encoding/hex"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/internal/codec"
	"github.com/sandstate/sandstate/internal/guestproto"
	"github.com/sandstate/sandstate/internal/manifest"
	"github.com/sandstate/sandstate/internal/natstest"
	"github.com/sandstate/sandstate/internal/record"
	"github.com/sandstate/sandstate/objectstore"
	"github.com/sandstate/sandstate/schemas"
)

// Documents of format 1. Never change them.
const (
	storedManifest = "86a776657273696f6e01a66b65726e656c82a473697a65cd2000a66c617965727391a16ba6696e6974726482a473697a6564a66c617965" +
		"727391a169a56469736b739182a473697a65cf0000000200000000a66c617965727392a26431a26432a66d656d6f727982a473697a65ce" +
		"08000000a66c617965727391a16da6646576696365c4045145564d"
	storedWithVolume = "87a776657273696f6e01a66b65726e656c81a473697a6500a6696e6974726481a473697a6500a56469736b739281a473697a650183a473" +
		"697a6502a66c617965727391a16ca7636f6e74656e74a163a66d656d6f727981a473697a6500a7766f6c756d65739183a3756964a175a4" +
		"6e616d65a464617461a470617468a52f64617461a970726f6365737365739184a26964a27037a86465746163686564c3a7737461727465" +
		"6405a67265636f7264a172"
	storedRequest = "84a776657273696f6e01a6646967657374a164a3656e7681a14ba176a46578656388a26964a0a46172677692a27368a22d63a3656e7681" +
		"a141a162a3637764a22f78a5696e707574c402696eaa6f70656e5f737464696ec3a86c6f73736c657373c3a774696d656f7574ce3b9aca" +
		"00"
)

func TestStoredDocumentsStayReadable(t *testing.T) {
	ctx, js := t.Context(), natstest.Start(t, 1).Connect()
	require.NoError(t, objectstore.AddBucket(ctx, js, 0, 1, 0))
	store, err := objectstore.Open(ctx, js, objectstore.Options{})
	require.NoError(t, err)
	defer store.Close()
	put := func(data []byte, err error) string {
		require.NoError(t, err)
		id, err := store.Put(ctx, "test", data)
		require.NoError(t, err)
		return id
	}
	blob := func(size int64, layers ...string) objectstore.Blob {
		return objectstore.Blob{Size: size, Layers: layers}
	}

	m, err := manifest.Get(ctx, store, put(hex.DecodeString(storedManifest)))
	require.NoError(t, err)
	require.Equal(t, manifest.Manifest{
		Version: 1, Kernel: blob(8192, "k"), Initrd: blob(100, "i"), Disks: []objectstore.Blob{blob(1<<33, "d1", "d2")},
		Memory: blob(1<<27, "m"), Device: []byte("QEVM"),
	}, m)
	m, err = manifest.Get(ctx, store, put(hex.DecodeString(storedWithVolume)))
	require.NoError(t, err)
	require.Equal(t, manifest.Manifest{
		Version: 1, Disks: []objectstore.Blob{blob(1), {Size: 2, Layers: []string{"l"}, Content: "c"}},
		Volumes:   []manifest.Volume{{UID: "u", Name: "data", Path: "/data"}},
		Processes: []manifest.Process{{ID: "p7", Detached: true, Started: 5, Record: "r"}},
	}, m)
	r, err := record.GetRequest(ctx, store, put(hex.DecodeString(storedRequest)))
	require.NoError(t, err)
	require.Equal(t, record.Request{Version: 1, Digest: "d", Env: map[string]string{"K": "v"}, Exec: &guestproto.Spec{
		Argv: []string{"sh", "-c"}, Env: map[string]string{"A": "b"}, Cwd: "/x", Input: []byte("in"), OpenStdin: true, Lossless: true, Timeout: time.Second,
	}}, r)

	// A newer one is refused by name, even if its fields have other types by then.
	_, err = manifest.Get(ctx, store, put(codec.Marshal(map[string]any{"version": 2, "disks": "changed"})))
	require.Equal(t, schemas.CodeIncompatible, schemas.CodeOf(err))
	require.ErrorContains(t, err, "format 2")
	_, err = manifest.Get(ctx, store, put([]byte("not msgpack"), nil))
	require.Equal(t, schemas.CodeCorrupt, schemas.CodeOf(err))
}

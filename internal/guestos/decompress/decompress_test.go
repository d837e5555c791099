package decompress

import (
	"bytes"
	"slices"
	"testing"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"github.com/stretchr/testify/require"
)

func gzipped(t *testing.T, text string) []byte {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	_, err := w.Write([]byte(text))
	require.NoError(t, err)
	require.NoError(t, w.Close())
	return out.Bytes()
}

func TestGzipMayEndInZeros(t *testing.T) {
	members := slices.Concat(gzipped(t, "one "), gzipped(t, ""), gzipped(t, "two"))
	for _, padding := range []int{0, 1, 9, 10240} {
		got, err := Bytes(slices.Concat(members, make([]byte, padding)))
		require.NoError(t, err, padding)
		require.Equal(t, "one two", string(got))
	}
	for name, data := range map[string][]byte{
		"other bytes":            slices.Concat(members, []byte("some other bytes")),
		"a member after zeros":   slices.Concat(members, make([]byte, 20), members),
		"zeros without end":      slices.Concat(members, make([]byte, maxPadding+1)),
		"a member that is cut":   slices.Concat(members, members[:5]),
		"zeros for the checksum": slices.Concat(members[:len(members)-8], make([]byte, 100)),
	} {
		_, err := Bytes(data)
		require.Error(t, err, name)
	}
}

func TestZstdMayBeginWithASkippableFrame(t *testing.T) {
	w, err := zstd.NewWriter(nil)
	require.NoError(t, err)
	got, err := Bytes(w.EncodeAll([]byte("text"), []byte("\x50\x2a\x4d\x18\x04\x00\x00\x00size")))
	require.NoError(t, err)
	require.Equal(t, "text", string(got))
}

package format

import (
	"encoding/hex"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/internal/fuzztest"
)

func sampleIndex() *Index {
	x := new(Index)
	x.AddExtent(Extent{Page: 2, Count: 1})
	x.AddExtent(Extent{Page: 3, Count: 2})
	x.AddExtent(Extent{Page: 5, Count: 100, Zero: true})
	x.AddFrame(Hash{0xab}, 3, 300)
	return x
}

// Stored objects are permanent, so these bytes must never change.
func TestVersionOneBytes(t *testing.T) {
	body := sampleIndex().Encode()
	require.Equal(t, "03"+"ac02"+"ab"+strings.Repeat("00", 31)+"0206"+"00c901", hex.EncodeToString(body))
	x, err := DecodeIndex(body, 1)
	require.NoError(t, err)
	require.Equal(t, []Extent{{2, 3, false}, {5, 100, true}}, slices.Collect(x.Extents()))
	require.Equal(t, []Frame{{Hash: Hash{0xab}, Pages: 3, Length: 300}}, x.Frames)

	root := &Root{Version: 1, Kind: KindLayer, Nonce: []byte("0123456789abcdef"), Frames: 1, Size: 40, Body: []byte("z")}
	chunk, err := root.Encode()
	require.NoError(t, err)
	require.Equal(t, "\x53\x2a\x4d\x18\x3d\x00\x00\x00"+
		"\x86\xa1v\x01\xa4kind\xa5layer\xa5nonce\xc4\x100123456789abcdef\xa6frames\x01\xa4size\x28\xa4body\xc4\x01z", string(chunk))
	decoded, err := DecodeRoot(chunk)
	require.NoError(t, err)
	require.Equal(t, root, decoded)
}

func TestAChunkMustDecodeToItsExactSize(t *testing.T) {
	chunk := Compress(nil, make([]byte, PageSize))
	require.NoError(t, Decompress(make([]byte, PageSize), chunk))
	require.Error(t, Decompress(make([]byte, PageSize-1), chunk))
	require.Error(t, Decompress(make([]byte, PageSize+1), chunk))
}

func FuzzAnAcceptedIndexHasAFrameForEveryPage(f *testing.F) {
	body := sampleIndex().Encode()
	for n := range len(body) + 1 {
		f.Add(body[:n], uint8(1))
	}
	for _, changed := range fuzztest.Mutations(1000, body) {
		f.Add(changed, uint8(1))
	}
	f.Fuzz(func(t *testing.T, body []byte, frames uint8) {
		x, err := DecodeIndex(body, int(frames))
		if err != nil {
			return
		}
		var slot uint32
		for e := range x.Extents() {
			require.True(t, e.Page >= 0 && e.Count > 0 && e.Page+e.Count <= MaxPages)
			if !e.Zero {
				slot += uint32(e.Count)
				frame := x.Frames[x.FrameOf(slot-1)]
				require.Less(t, slot-1-frame.Slot, frame.Pages)
			}
		}
	})
}

package codec_test

import (
	"bytes"
	"flag"
	"os"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/sandstate/sandstate/internal/codec"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1") // a default, which the command line overrides
	os.Exit(m.Run())
}

type item struct {
	Int   int64
	Uint  uint64
	Short float32
	Long  float64
	Flag  bool
	Text  string
	Bytes []byte
	Map   map[string]int64
	List  []string
}

func TestWhatIsWrittenReadsBackAndNoPartOfItDoes(t *testing.T) {
	// The lengths on either side of each change of header.
	length := rapid.SampledFrom([]int{1, 15, 16, 31, 32, 255, 256, 65535, 65536})
	rapid.Check(t, func(t *rapid.T) {
		want := item{
			rapid.Int64().Draw(t, "int"), rapid.Uint64().Draw(t, "uint"), rapid.Float32().Draw(t, "short"), rapid.Float64().Draw(t, "long"),
			rapid.Bool().Draw(t, "flag"), strings.Repeat("x", length.Draw(t, "text")), bytes.Repeat([]byte{0xdd}, length.Draw(t, "bytes")),
			rapid.MapOfN(rapid.String(), rapid.Int64(), 1, 40).Draw(t, "map"), make([]string, min(300, length.Draw(t, "list"))),
		}
		data, err := codec.Marshal(want)
		require.NoError(t, err)
		var got item
		require.NoError(t, codec.Unmarshal(data, &got))
		require.Equal(t, want, got)
		require.ErrorIs(t, codec.Unmarshal(data[:rapid.IntRange(0, len(data)-1).Draw(t, "cut")], &got), codec.ErrMalformed)
		require.ErrorContains(t, codec.Unmarshal(append(data, 0), &got), "trailing")
	})
}

func TestAClaimedLengthAllocatesNothing(t *testing.T) {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	for _, tag := range []byte{0xc6, 0xc9, 0xdb, 0xdd, 0xdf} { // bytes, extension, string, array, map
		for _, length := range []string{"\x01\x00\x00\x00", "\x7f\xff\xff\xff", "\xff\xff\xff\xff", "\xff"} {
			for _, prefix := range []string{"", "\x91", "\x81\xa4List", "\x81\xa7Unknown"} {
				for _, into := range []any{new(any), new(item), new([]item), new([]byte), new(string)} {
					require.ErrorIs(t, codec.Unmarshal(append(append([]byte(prefix), tag), length...), into), codec.ErrMalformed)
				}
			}
		}
	}
	runtime.ReadMemStats(&after)
	require.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(4<<20))
}

func TestDepthAndCountAreLimitedBothWays(t *testing.T) {
	var deep any = 1
	for range codec.MaxDepth {
		deep = []any{deep}
	}
	for text, c := range map[string]struct{ most, more any }{
		"nested deeper": {deep, []any{deep}},
		"values":        {make([]bool, codec.MaxValues-1), make([]bool, codec.MaxValues)},
	} {
		data, err := codec.Marshal(c.most)
		require.NoError(t, err)
		require.NoError(t, codec.Unmarshal(data, new(any)))
		require.ErrorContains(t, codec.Unmarshal(append([]byte{0x91}, data...), new(any)), text)
		_, err = codec.Marshal(c.more)
		require.ErrorContains(t, err, text)
	}
	inUnknownField := append([]byte("\x81\xa1?"), bytes.Repeat([]byte{0x91}, 8<<20)...)
	require.ErrorContains(t, codec.Unmarshal(append(inUnknownField, 0), new(item)), "nested deeper")
}

func TestAFieldOfALaterReleaseIsSkipped(t *testing.T) {
	data, err := codec.Marshal(map[string]any{"Int": 7, "Novel": []any{"a", map[string]int{"b": 1}}})
	require.NoError(t, err)
	var got item
	require.NoError(t, codec.Unmarshal(data, &got))
	require.Equal(t, item{Int: 7}, got)
}

func TestAnyInputGivesAValueOrAnError(t *testing.T) {
	require.ErrorIs(t, codec.Unmarshal([]byte("\x81\x91\x01\x01"), new(map[any]any)), codec.ErrMalformed, "an array as a key")
	valid, err := codec.Marshal(item{Text: "text", Bytes: []byte{1}, Map: map[string]int64{"k": 1}, List: []string{"a"}})
	require.NoError(t, err)
	for i := range valid {
		for b := range 256 {
			data := bytes.Clone(valid)
			data[i] = byte(b)
			if err := codec.Unmarshal(data, new(item)); err != nil {
				require.ErrorIs(t, err, codec.ErrMalformed)
			}
		}
	}
}

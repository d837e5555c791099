package objectstore

import (
	"bytes"
	"encoding/json"
	"os"
	"slices"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/internal/natstest"
)

// golden is a bucket's messages as a release stored them, and the ids of its
// objects. Such a file is never made again: a new format gets another.
type golden struct {
	IDs      map[string]string `json:"ids"`
	Messages []goldenMessage   `json:"messages"`
}

type goldenMessage struct {
	Subject string      `json:"subject"`
	Header  nats.Header `json:"header"`
	Data    []byte      `json:"data"`
}

func TestObjectsOfFormatOneStayReadable(t *testing.T) {
	text, err := os.ReadFile("testdata/format1.json")
	require.NoError(t, err)
	var g golden
	require.NoError(t, json.Unmarshal(text, &g))

	for name, shift := range map[string]int{"AsStored": 0, "AtOtherSequences": 3} {
		t.Run(name, func(t *testing.T) {
			js := withBucket(t, natstest.Start(t, 1), 0)
			filler := slices.Repeat([]goldenMessage{{Subject: "$O.sandstate-blobs-0.C.filler"}}, shift)
			for _, m := range append(filler, g.Messages...) {
				_, err := js.PublishMsg(t.Context(), &nats.Msg{Subject: m.Subject, Header: m.Header, Data: m.Data})
				require.NoError(t, err)
			}
			s := open(t, js, Options{})
			for name, want := range map[string][]byte{"empty": nil, "short": []byte("format one\x00\xff"), "long": labelled("long", 0, 130)} {
				got, err := s.Get(t.Context(), g.IDs[name])
				require.NoError(t, err)
				require.True(t, bytes.Equal(want, got), "the contents %s have other bytes", name)
			}

			// Each layer lies on those before it.
			blob, want := Blob{Size: 2 << 30}, make([]byte, 32*PageSize)
			add := func(name string) {
				blob.Layers = append(blob.Layers, g.IDs[name])
				stack, err := s.OpenBlob(t.Context(), blob)
				require.NoError(t, err)
				got := make([]byte, len(want))
				require.NoError(t, stack.Read(t.Context(), got, 0))
				require.True(t, bytes.Equal(want, got), "the blob has other bytes with the layer %s", name)
			}
			copy(want, labelled("lower", 0, 20))
			add("lower")

			copy(want[1*PageSize:], labelled("upper", 1, 1))
			clear(want[6*PageSize : 10*PageSize])
			copy(want[25*PageSize:], labelled("upper", 25, 2))
			add("upper")

			// This one has so many extents that its index is in parts.
			copy(want, labelled("wide", 0, 1))
			for page := 2; page < 32; page += 2 {
				clear(want[page*PageSize:][:PageSize])
			}
			add("wide")

			for _, id := range g.IDs {
				require.NoError(t, s.Verify(t.Context(), id))
			}
		})
	}
}

package pid1_test

import (
	"bytes"
	"crypto/rand"
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/internal/guestproto"
)

func (v *vm) step() {
	v.sh("true")
	require.NoError(v.t, v.Sync(v.ctx))
}

// BenchmarkStep also reports how much RAM a trivial command changes.
func BenchmarkStep(b *testing.B) {
	v := boot(b, tiny(b, 10<<30))
	memory := func() []byte {
		require.NoError(b, v.machine.Freeze(v.ctx))
		data, err := os.ReadFile(v.cfg.Memory)
		require.NoError(b, err)
		require.NoError(b, v.machine.Thaw(v.ctx))
		return data
	}
	v.step()
	const page = 4 << 10
	before, changed := memory(), 0
	for b.Loop() {
		v.step()
		b.StopTimer()
		after := memory()
		for at := 0; at < len(after); at += page {
			if !bytes.Equal(before[at:at+page], after[at:at+page]) {
				changed += page
			}
		}
		before = after
		b.StartTimer()
	}
	b.ReportMetric(float64(changed)/1024/float64(b.N), "KiB-changed/op")
}

// BenchmarkCopy moves a file of random bytes, one piece at a time.
func BenchmarkCopy(b *testing.B) {
	const size = 64 << 20
	v := boot(b, tiny(b, 10<<30))
	piece := make([]byte, guestproto.MaxPiece)
	_, _ = rand.Read(piece)
	b.Run("In", func(b *testing.B) {
		b.SetBytes(size)
		for b.Loop() {
			req := guestproto.WriteRequest{Transfer: rand.Text(), Path: "file", Data: piece}
			for ; req.Offset < size; req.Offset += guestproto.MaxPiece {
				req.More = req.Offset+guestproto.MaxPiece < size
				_, err := v.Write(v.ctx, req)
				require.NoError(b, err)
			}
		}
	})
	b.Run("Out", func(b *testing.B) {
		b.SetBytes(size)
		for b.Loop() {
			for at := int64(0); at < size; at += guestproto.MaxPiece {
				res, err := v.Read(v.ctx, guestproto.ReadRequest{Path: "file", Offset: at})
				require.NoError(b, err)
				require.True(b, bytes.Equal(piece, res.Data))
			}
		}
	})
}

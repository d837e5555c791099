package client_test

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"strings"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/client"
	"github.com/sandstate/sandstate/internal/hosttest"
	"github.com/sandstate/sandstate/internal/protocol"
	"github.com/sandstate/sandstate/schemas"
)

// takeWrites stores each finished file. It loses the first transfers at their
// second piece, as a recovery would.
func takeWrites(t *testing.T, h *hosttest.Host, losses int) *atomic.Pointer[[]byte] {
	var file atomic.Pointer[[]byte]
	transfers := map[string][]byte{}
	hosttest.On(h, schemas.VerbWrite, func(req schemas.WriteRequest, _ int) (schemas.WriteReply, error) {
		if req.Offset > 0 && losses > 0 {
			losses--
			return schemas.WriteReply{}, errLost
		}
		if !assert.LessOrEqual(t, req.Offset, int64(len(transfers[req.Transfer]))) {
			return schemas.WriteReply{}, errors.New("gap")
		}
		data := append(transfers[req.Transfer][:req.Offset:req.Offset], req.DataBase64...)
		if transfers[req.Transfer] = data; !req.More {
			file.Store(&data)
		}
		return schemas.WriteReply{Path: req.Path, Size: int64(len(data))}, nil
	})
	return &file
}

func TestFilesOfAnySizeAreWrittenUnaltered(t *testing.T) {
	w := newWorld(t)
	file := takeWrites(t, w.host, 0)
	for name, data := range map[string][]byte{
		"empty":             {},
		"one piece":         noise(schemas.MaxPiece),
		"and a byte":        noise(schemas.MaxPiece + 1),
		"split characters":  []byte(strings.Repeat("€", schemas.MaxPiece/2)),
		"inflated by JSON":  bytes.Repeat([]byte{1}, schemas.MaxPiece+1),
		"inflated by quote": bytes.Repeat([]byte(`"`), schemas.MaxPiece),
	} {
		reply, err := w.web.WriteFile(t.Context(), "f", iotest.HalfReader(bytes.NewReader(data)), 0)
		require.NoError(t, err, name)
		assert.EqualValues(t, len(data), reply.Size, name)
		assert.True(t, bytes.Equal(data, *file.Load()), name)
	}
}

func TestEveryPieceHasTheCallersKey(t *testing.T) {
	w := newWorld(t)
	takeWrites(t, w.host, 0)
	_, err := w.web.WriteFile(t.Context(), "f", bytes.NewReader(noise(schemas.MaxPiece+1)), 0o755|fs.ModeSetuid, client.IdempotencyKey("k"))
	require.NoError(t, err)
	sent := w.host.Received(schemas.VerbWrite)
	assert.Equal(t, "k", sent[0].Header.Get(schemas.HeaderIdempotencyKey))
	assert.Equal(t, "k", sent[len(sent)-1].Header.Get(schemas.HeaderIdempotencyKey))
	assert.EqualValues(t, 0o4755, requests[schemas.WriteRequest](t, w.host, schemas.VerbWrite)[0].Mode)
}

func TestLostWriteStartsOverOnlyIfItCan(t *testing.T) {
	w := newWorld(t)
	data := noise(schemas.MaxPiece + 100)

	file := takeWrites(t, w.host, 1)
	r := bytes.NewReader(data)
	_, _ = r.Seek(10, io.SeekStart)
	_, err := w.web.WriteFile(t.Context(), "f", r, 0)
	require.NoError(t, err)
	assert.True(t, bytes.Equal(data[10:], *file.Load()))

	file = takeWrites(t, w.host, 1)
	_, err = w.web.WriteFile(t.Context(), "f", bytes.NewBuffer(data), 0)
	assert.Equal(t, errLost, err)
	assert.Nil(t, file.Load())

	takeWrites(t, w.host, 1000)
	_, err = w.web.WriteFile(t.Context(), "f", bytes.NewReader(data), 0)
	assert.Equal(t, errLost, err)
}

func TestFailedReadCommitsNoFile(t *testing.T) {
	w := newWorld(t)
	file := takeWrites(t, w.host, 0)
	_, err := w.web.WriteFile(t.Context(), "f", io.MultiReader(bytes.NewReader(noise(schemas.MaxPiece+9)), iotest.ErrReader(io.ErrUnexpectedEOF)), 0)
	assert.ErrorIs(t, err, io.ErrUnexpectedEOF)
	assert.Nil(t, file.Load())
}

func TestFileIsReadInPieces(t *testing.T) {
	w := newWorld(t)
	data := append(bytes.Repeat([]byte("text"), schemas.MaxPiece/4), noise(1000)...)
	when := time.Unix(1e9, 0).UTC()
	hosttest.On(w.host, schemas.VerbRead, func(req schemas.ReadRequest, _ int) (schemas.ReadReply, error) {
		end := min(int(req.Offset)+req.Limit, len(data))
		piece := schemas.ReadReply{Next: int64(end), More: end < len(data), Size: int64(len(data)), Mode: 0o1640, ModifiedAt: when}
		piece.Data, piece.DataBase64 = protocol.Split(data[req.Offset:end])
		return piece, nil
	})
	var got bytes.Buffer
	info, err := w.web.ReadFile(t.Context(), "f", &got)
	require.NoError(t, err)
	assert.True(t, bytes.Equal(data, got.Bytes()))
	assert.Equal(t, client.FileInfo{Size: int64(len(data)), Mode: 0o640 | fs.ModeSticky, ModifiedAt: when}, info)
}

func TestReadNeverSplicesOrSpins(t *testing.T) {
	w := newWorld(t)
	first := schemas.ReadReply{Data: "old", Next: 3, More: true, Size: 6}
	for code, second := range map[schemas.Code]schemas.ReadReply{
		schemas.CodeInterrupted: {Data: "new", Next: 6, Size: 6, ModifiedAt: time.Unix(1, 0)},
		schemas.CodeInternal:    first,
		schemas.CodeInvalid:     {Dir: true},
	} {
		hosttest.Script[schemas.ReadRequest](w.host, schemas.VerbRead, first, second)
		var got strings.Builder
		_, err := w.web.ReadFile(t.Context(), "f", &got)
		assert.Equal(t, code, schemas.CodeOf(err))
		assert.Equal(t, "old", got.String())
	}
}

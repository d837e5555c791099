package link

import (
	"bytes"
	"context"
	"encoding/hex"
	"errors"
	"io"
	"net"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/internal/fuzztest"
)

func TestFrameFormatIsFixed(t *testing.T) {
	f := frame{kind: kindRequest, code: 6, size: 3, stream: 1, seq: 2, ack: 3, payload: []byte{'a', escape, 'b'}}
	require.Equal(t, "c101"+"10"+"00"+"0006"+"00000003"+"0000000000000001"+"0000000000000002"+"0000000000000003"+
		"61c10062"+"9086eff4"+"c102", hex.EncodeToString(f.appendTo(nil)))
}

func drainKinds(s *session) (kinds []kind) {
	for f, ok := s.next(); ok; f, ok = s.next() {
		kinds = append(kinds, f.kind)
	}
	return kinds
}

func TestSmallAndLargeMessagesTakeTurns(t *testing.T) {
	var s session
	s.send(&message{kind: kindRequest, data: make([]byte, 3*maxPayload)})
	for range 4 {
		s.send(&message{kind: kindReply})
	}
	require.Equal(t, []kind{kindReply, kindRequest, kindReply, kindMore, kindReply, kindMore, kindReply}, drainKinds(&s))
}

func TestCancelFollowsOnlyWhatThePeerHasSeen(t *testing.T) {
	var s session
	begun := &message{kind: kindRequest, data: make([]byte, 2*maxPayload)}
	s.send(begun)
	s.next()
	for _, size := range []int{0, 2 * maxPayload} {
		queued := &message{kind: kindRequest, data: make([]byte, size)}
		s.send(queued)
		s.cancel(queued)
	}
	s.cancel(begun)
	require.Equal(t, []kind{kindMore, kindCancel}, drainKinds(&s))
}

func TestPeerThatNeverAcksGetsOneWindow(t *testing.T) {
	var s session
	s.send(&message{kind: kindRequest, data: make([]byte, MaxMessage)})
	require.Len(t, drainKinds(&s), window/maxPayload)
}

func TestUnknownKindIsAcknowledgedAndSkipped(t *testing.T) {
	var s session
	m, err := s.receive(frame{kind: 200, seq: 1, size: 1 << 31})
	require.NoError(t, err)
	require.Nil(t, m)
	require.EqualValues(t, 1, s.received)
}

func TestHostileFramesFailThePendingCall(t *testing.T) {
	big := frame{kind: kindReply, stream: 1, seq: 1, size: MaxMessage}
	for name, frames := range map[string][]frame{
		"huge message":          {{kind: kindReply, stream: 1, seq: 1, size: 1<<32 - 1}},
		"longer than announced": {{kind: kindReply, stream: 1, seq: 1, size: 1, payload: []byte("ab")}},
		"two large at once":     {big, {kind: kindReply, stream: 3, seq: 2, size: MaxMessage}},
		"continues nothing":     {{kind: kindMore, stream: 1, seq: 1}},
		"continues another":     {big, {kind: kindMore, stream: 3, seq: 2}},
		"ack from the future":   {{kind: kindAck, ack: 99}},
	} {
		t.Run(name, func(t *testing.T) {
			c := NewClient(func(context.Context) (net.Conn, error) {
				near, far := net.Pipe()
				go impersonate(far, frames)
				return near, nil
			})
			defer c.Close()
			require.ErrorIs(t, <-goCall(deadline(t), c, Message{}), ErrProtocol)
		})
	}
}

// impersonate welcomes a host, and answers its request with frames.
func impersonate(conn net.Conn, frames []frame) {
	for s := newScanner(conn); ; {
		f, err := s.next()
		if err != nil {
			return
		}
		answer := frames
		if f.kind == kindHello {
			answer = []frame{{kind: kindWelcome, code: version, stream: f.stream, seq: f.seq}}
		}
		for _, f := range answer {
			_, _ = conn.Write(f.appendTo(nil))
		}
	}
}

func FuzzAnyBytesStayBoundedAndResynchronise(f *testing.F) {
	reply := frame{kind: kindReply, stream: 1, seq: 1, size: 2, payload: []byte{escape, escape}}.appendTo(nil)
	fuzztest.Seed(f, 300, reply, slices.Concat(reply, reply))
	f.Add(reply[:len(reply)-1])
	f.Add(lookalike)
	f.Add([]byte{escape})
	f.Add([]byte{escape, opening, escape, closing, escape, 0xff})
	f.Add(append([]byte{escape, opening}, make([]byte, 2*maxFrame)...))
	f.Add(frame{kind: kindReply, seq: 1, size: MaxMessage + 1}.appendTo(nil))
	f.Fuzz(func(t *testing.T, garbage []byte) {
		want := frame{kind: kindWelcome, stream: 5, payload: []byte("after")}
		frames := newScanner(bytes.NewReader(want.appendTo(bytes.Clone(garbage))))
		var s session
		var last frame
		for {
			got, err := frames.next()
			if errors.Is(err, io.EOF) {
				break
			}
			if last = got; err == nil {
				_, _ = s.receive(got)
			}
			require.Equal(t, maxFrame, cap(frames.body))
			require.True(t, s.partial == nil || cap(s.partial.data) <= MaxMessage)
		}
		require.Equal(t, want, last)
	})
}

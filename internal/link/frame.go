package link

import (
	"bytes"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
)

// A frame lies between escape+opening and escape+closing, and an escape byte
// inside it is written as escape+literal. So no payload can imitate a frame,
// and the next opening ends whatever half frame came before it.
const (
	escape  = 0xc1 // occurs in no UTF-8 text and is no msgpack tag
	literal = 0x00
	opening = 0x01
	closing = 0x02
)

const (
	headerSize  = 32
	trailerSize = 4
	maxPayload  = 32 << 10
	maxFrame    = headerSize + maxPayload + trailerSize
)

type kind uint8

// Kinds from kindRequest up are numbered, acknowledged and sent again after a
// break. A kind that is unknown is skipped, and acknowledged if it is numbered.
const (
	kindHello   kind = 1 // host: begin or resume a session
	kindWelcome kind = 2 // guest: agreed
	kindRefuse  kind = 3 // guest: the session to resume is unknown
	kindAck     kind = 4
	kindResync  kind = 5 // guest: bytes were lost, dial again

	kindRequest kind = 16
	kindReply   kind = 17
	kindCancel  kind = 18
	kindMore    kind = 19 // continues a message that is larger than a frame
)

// flagResume marks a hello for a session that has been welcomed before.
const flagResume = 1

// frame is the unit on the wire. In a hello and its answer, code is the
// sender's version, stream is the session and seq identifies the dial.
type frame struct {
	kind    kind
	flags   uint8
	code    uint16
	size    uint32 // of the whole message that this frame begins
	stream  uint64 // odd if the host began it; even ones are reserved for the guest
	seq     uint64
	ack     uint64 // the highest seq received
	payload []byte
}

// seal ties a frame's end to its header and its length. Payloads are not
// summed: transports lose bytes but never alter them.
func seal(header []byte, payloadSize int) uint32 {
	return crc32.ChecksumIEEE(header) + uint32(payloadSize)
}

func (f frame) appendTo(dst []byte) []byte {
	var buf [headerSize + trailerSize]byte
	h := append(buf[:0], byte(f.kind), f.flags)
	h = binary.BigEndian.AppendUint16(h, f.code)
	h = binary.BigEndian.AppendUint32(h, f.size)
	h = binary.BigEndian.AppendUint64(h, f.stream)
	h = binary.BigEndian.AppendUint64(h, f.seq)
	h = binary.BigEndian.AppendUint64(h, f.ack)
	trailer := binary.BigEndian.AppendUint32(h[headerSize:], seal(h, len(f.payload)))

	dst = append(dst, escape, opening)
	dst = appendEscaped(dst, h)
	dst = appendEscaped(dst, f.payload)
	dst = appendEscaped(dst, trailer)
	return append(dst, escape, closing)
}

func appendEscaped(dst, src []byte) []byte {
	for {
		i := bytes.IndexByte(src, escape)
		if i < 0 {
			return append(dst, src...)
		}
		dst = append(append(dst, src[:i+1]...), literal)
		src = src[i+1:]
	}
}

// errLost says that bytes are missing from the transport. Reading may go on.
var errLost = errors.New("bytes were lost")

func parseFrame(b []byte) (frame, error) {
	end := len(b) - trailerSize
	if end < headerSize || binary.BigEndian.Uint32(b[end:]) != seal(b[:headerSize], end-headerSize) {
		return frame{}, errLost
	}
	return frame{
		kind:    kind(b[0]),
		flags:   b[1],
		code:    binary.BigEndian.Uint16(b[2:]),
		size:    binary.BigEndian.Uint32(b[4:]),
		stream:  binary.BigEndian.Uint64(b[8:]),
		seq:     binary.BigEndian.Uint64(b[16:]),
		ack:     binary.BigEndian.Uint64(b[24:]),
		payload: b[headerSize:end],
	}, nil
}

// scanner finds the frames in a byte stream, in constant memory.
type scanner struct {
	r       io.Reader
	buf     []byte
	unread  []byte // of buf
	body    []byte // the frame so far
	inside  bool
	escaped bool
}

func newScanner(r io.Reader) *scanner {
	return &scanner{r: r, buf: make([]byte, 64<<10), body: make([]byte, 0, maxFrame)}
}

// next returns the next frame, whose payload is valid until the next call, or
// errLost for a broken one, or the reader's error.
func (s *scanner) next() (frame, error) {
	for {
		if len(s.unread) == 0 {
			n, err := s.r.Read(s.buf)
			if n == 0 && err != nil {
				return frame{}, err
			}
			s.unread = s.buf[:n]
			continue
		}
		if !s.escaped {
			var run []byte
			run, s.unread, s.escaped = cutAtEscape(s.unread)
			s.collect(run...)
			continue
		}
		b, wasInside := s.unread[0], s.inside
		s.unread, s.escaped = s.unread[1:], b == escape
		switch b {
		case literal:
			s.collect(escape)
		case opening:
			s.inside, s.body = true, s.body[:0]
			if wasInside {
				return frame{}, errLost
			}
		case closing:
			if s.inside = false; !wasInside {
				return frame{}, errLost
			}
			return parseFrame(s.body)
		default:
			if s.inside = false; wasInside {
				return frame{}, errLost
			}
		}
	}
}

func cutAtEscape(b []byte) (before, after []byte, found bool) {
	if i := bytes.IndexByte(b, escape); i >= 0 {
		return b[:i], b[i+1:], true
	}
	return b, nil, false
}

// collect adds to the open frame, and gives up on one that is too long.
func (s *scanner) collect(b ...byte) {
	if s.inside = s.inside && len(s.body)+len(b) <= maxFrame; s.inside {
		s.body = append(s.body, b...)
	}
}

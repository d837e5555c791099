package link

import (
	"fmt"
	"slices"
)

const (
	// window bounds what is sent and not yet acknowledged, and with it how
	// much a small message can find ahead of it in the transport.
	window = 256 << 10
	// ackEvery is how much a receiver takes before it sends an ack by itself.
	// Less waits for a frame to ride on, so that neither end needs a timer.
	ackEvery = window / 4
	// frameCost is what a frame counts for on top of its payload.
	frameCost = 256
)

// message is a request, a reply or a cancellation.
type message struct {
	kind   kind
	code   uint16
	stream uint64
	data   []byte

	framed    int  // bytes of data already put in frames
	left      bool // its last frame has left the queue
	cancelled bool // follow the last frame with a cancellation
}

// session is one end's share of the state that outlives a transport. It does
// no I/O and no locking.
type session struct {
	id uint64

	// Messages that fit in a frame take turns with the frames of the oldest
	// one that does not. So the peer assembles one message at a time.
	small, large []*message
	largesTurn   bool

	unacked  []frame
	inFlight int    // the cost of unacked
	written  int    // how many of unacked the current transport has had
	sent     uint64 // the highest seq given out

	received uint64 // the highest seq taken
	owed     int    // the cost of what was taken since the last ack
	partial  *message
}

func (s *session) send(m *message) {
	if len(m.data) <= maxPayload {
		s.small = append(s.small, m)
	} else {
		s.large = append(s.large, m)
	}
}

// cancel withdraws a request, or tells the peer if it is too late for that.
func (s *session) cancel(m *message) {
	if i := slices.Index(s.small, m); i >= 0 {
		s.small = slices.Delete(s.small, i, i+1)
	} else if i := slices.Index(s.large, m); i < 0 {
		s.send(&message{kind: kindCancel, stream: m.stream})
	} else if m.framed == 0 {
		s.large = slices.Delete(s.large, i, i+1)
	} else {
		m.cancelled = true
	}
}

// next returns the frame to write now, if there is one.
func (s *session) next() (frame, bool) {
	if s.written == len(s.unacked) && s.inFlight < window && len(s.small)+len(s.large) > 0 {
		f := s.cut()
		s.sent++
		f.seq = s.sent
		s.unacked = append(s.unacked, f)
		s.inFlight += len(f.payload) + frameCost
	}
	f := frame{kind: kindAck}
	if s.written < len(s.unacked) {
		f = s.unacked[s.written]
		s.written++
	} else if s.owed < ackEvery {
		return frame{}, false
	}
	f.ack, s.owed = s.received, 0
	return f, true
}

// cut takes one frame off the queue whose turn it is.
func (s *session) cut() frame {
	queue := &s.small
	if len(s.small) == 0 || len(s.large) > 0 && s.largesTurn {
		queue = &s.large
	}
	s.largesTurn = queue == &s.small
	m := (*queue)[0]
	f := frame{kind: kindMore, stream: m.stream, payload: m.data[m.framed:min(len(m.data), m.framed+maxPayload)]}
	if m.framed == 0 {
		f.kind, f.code, f.size = m.kind, m.code, uint32(len(m.data))
	}
	if m.framed += len(f.payload); m.framed == len(m.data) {
		*queue, m.left = slices.Delete(*queue, 0, 1), true
		if m.cancelled {
			s.cancel(m)
		}
	}
	return f
}

// rewind makes the next transport begin with all that is unacknowledged.
func (s *session) rewind() { s.written = 0 }

func (s *session) acknowledge(ack uint64) error {
	if ack > s.sent {
		return fmt.Errorf("%w: ack of frame %d, which was never sent", ErrProtocol, ack)
	}
	n := 0
	for ; n < len(s.unacked) && s.unacked[n].seq <= ack; n++ {
		s.inFlight -= len(s.unacked[n].payload) + frameCost
	}
	s.unacked = slices.Delete(s.unacked, 0, n)
	s.written = max(0, s.written-n)
	return nil
}

// receive takes a frame and returns the message that it completes, if any.
// The session survives errLost, and no other error.
func (s *session) receive(f frame) (*message, error) {
	if err := s.acknowledge(f.ack); err != nil {
		return nil, err
	}
	if f.kind < kindRequest || f.seq <= s.received {
		return nil, nil
	}
	if f.seq != s.received+1 {
		return nil, errLost
	}
	s.received++
	s.owed += len(f.payload) + frameCost
	if f.kind > kindMore {
		return nil, nil
	}
	return s.assemble(f)
}

func (s *session) assemble(f frame) (*message, error) {
	m := s.partial
	switch {
	case f.kind == kindMore:
		if m == nil || m.stream != f.stream {
			return nil, fmt.Errorf("%w: a frame continues no message", ErrProtocol)
		}
	case f.size > MaxMessage:
		return nil, fmt.Errorf("%w: a message of %d bytes", ErrProtocol, f.size)
	case m != nil && int(f.size) > len(f.payload):
		return nil, fmt.Errorf("%w: two large messages at once", ErrProtocol)
	default:
		m = &message{kind: f.kind, code: f.code, stream: f.stream, data: make([]byte, 0, f.size)}
	}
	if len(m.data)+len(f.payload) > cap(m.data) {
		return nil, fmt.Errorf("%w: a message is longer than announced", ErrProtocol)
	}
	if m.data = append(m.data, f.payload...); len(m.data) < cap(m.data) {
		s.partial = m
		return nil, nil
	}
	if m == s.partial {
		s.partial = nil
	}
	return m, nil
}

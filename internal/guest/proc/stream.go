package proc

import (
	"os"

	"github.com/sandstate/sandstate/internal/guestproto"
)

// Bounds on the output of all processes together, sized for a 128 MiB guest.
const (
	// outputBudget is where the fullest streams begin to lose their oldest bytes.
	outputBudget = 24 << 20
	// unreadBudget is where lossless processes begin to block early. It leaves
	// the other half of the budget to the rest.
	unreadBudget = outputBudget / 2
	// outputCeiling is where exited processes with unread output are forgotten.
	// Only what lossless ones leave in their pipes can go past the budget.
	outputCeiling = outputBudget + 12<<20
	// floor is what a stream may hold whatever the others do.
	floor = chunkSize
)

// chunkSize is one page, so a short output dirties no more than that.
const chunkSize = 4 << 10

type chunk [chunkSize]byte

// pool accounts for the memory of all streams.
type pool struct {
	kept   int64
	unread int64    // of kept, what lossless streams may not drop
	spare  []*chunk // so that a stream that rolls over makes no garbage
}

func (p *pool) get() *chunk {
	n := len(p.spare)
	if n == 0 {
		return new(chunk)
	}
	c := p.spare[n-1]
	p.spare[n-1], p.spare = nil, p.spare[:n-1]
	return c
}

func (p *pool) put(c *chunk) {
	if len(p.spare) < 64 {
		p.spare = append(p.spare, c)
	}
}

// stream is the retained tail of stdout or stderr, guarded by Table.mu.
type stream struct {
	guestproto.Span
	pool     *pool
	pipe     *os.File // nil for a terminal's stderr
	lossless bool
	window   int64    // how much may be unread while it is lossless
	final    bool     // what the pipe still yields is discarded
	passed   int64    // a reader's cursor has been here
	chunks   []*chunk // the first holds Start
}

// protect makes the stream lossless from offset on, unless it is so already.
func (s *stream) protect(offset int64) {
	if !s.lossless {
		s.lossless, s.passed = true, max(offset, s.Start)
		s.pool.unread += s.unread()
	}
}

func (s *stream) unprotect() {
	s.pass(s.End)
	s.lossless = false
}

// unread is how many bytes may not be dropped.
func (s *stream) unread() int64 {
	if !s.lossless {
		return 0
	}
	return s.End - s.passed
}

// room is how many bytes the stream can take now.
func (s *stream) room() int64 {
	if !s.lossless || s.final {
		return guestproto.Retained
	}
	return min(s.window-s.unread(), max(floor-s.unread(), unreadBudget-s.pool.unread))
}

// droppable is how many bytes the stream can give up for the sake of others.
func (s *stream) droppable() int64 {
	return s.End - s.Start - max(s.unread(), floor)
}

func (s *stream) append(data []byte) {
	s.pool.kept += int64(len(data))
	if s.lossless {
		s.pool.unread += int64(len(data))
	}
	for len(data) > 0 {
		at := s.End % chunkSize
		if at == 0 {
			s.chunks = append(s.chunks, s.pool.get())
		}
		n := copy(s.chunks[len(s.chunks)-1][at:], data)
		s.End, data = s.End+int64(n), data[n:]
	}
	s.dropBefore(s.End - min(max(s.unread(), guestproto.Retained), guestproto.MaxRetained))
}

func (s *stream) pass(offset int64) {
	if s.lossless && offset > s.passed {
		s.pool.unread -= offset - s.passed
		s.passed = offset
	}
}

func (s *stream) dropBefore(offset int64) {
	if offset <= s.Start {
		return
	}
	s.pass(offset)
	n := offset/chunkSize - s.Start/chunkSize
	for i, c := range s.chunks[:n] {
		s.pool.put(c)
		s.chunks[i] = nil
	}
	s.pool.kept -= offset - s.Start
	s.Start, s.chunks = offset, s.chunks[n:]
}

func (s *stream) free() {
	s.dropBefore(s.End)
	for _, c := range s.chunks {
		s.pool.put(c)
	}
	s.final, s.chunks = true, nil
}

// bytes is a guestproto.Source. It returns a copy.
func (s *stream) bytes(span guestproto.Span) []byte {
	out := make([]byte, span.End-span.Start)
	for n := 0; n < len(out); {
		at := span.Start + int64(n)
		n += copy(out[n:], s.chunks[at/chunkSize-s.Start/chunkSize][at%chunkSize:])
	}
	return out
}

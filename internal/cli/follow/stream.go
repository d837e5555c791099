package follow

import (
	"bytes"
	"io"
)

// memory is how many of the last bytes written a stream can recognise again.
const memory = 4 << 20

// stream passes on one of a process's streams, whose position a recovery can
// move back.
type stream struct {
	name string
	w    io.Writer // if nil, nothing is final until the end, and all is kept
	note func(format string, args ...any)

	offset int64
	// recent are the bytes before offset, and undone those beyond it that were
	// written before a recovery.
	recent, undone []byte
	skipped        int64
	diverged       bool
}

func (s *stream) Write(p []byte) (int, error) {
	fresh := p
	if n := min(len(p), len(s.undone)); bytes.Equal(p[:n], s.undone[:n]) {
		fresh, s.undone = p[n:], s.undone[n:]
	} else {
		s.diverge()
	}
	s.offset += int64(len(p))
	s.recent = append(s.recent, p...)
	if s.w == nil {
		return len(p), nil
	}
	if len(s.recent) > 2*memory {
		s.recent = s.recent[:copy(s.recent, s.recent[len(s.recent)-memory:])]
	}
	if len(fresh) > 0 {
		if _, err := s.w.Write(fresh); err != nil {
			return 0, err
		}
	}
	return len(p), nil
}

func (s *stream) rewind(offset int64) {
	back := max(s.offset-offset, 0)
	keep := max(int64(len(s.recent))-back, 0)
	s.offset = offset
	switch {
	case s.w == nil:
	case back > int64(len(s.recent)):
		s.diverge()
	default:
		s.undone = append(bytes.Clone(s.recent[keep:]), s.undone...)
	}
	s.recent = s.recent[:keep]
}

// skip passes over bytes that the sandbox no longer has.
func (s *stream) skip(n int64) {
	if n <= 0 {
		return
	}
	s.note("skipped %d bytes of %s that are no longer kept", n, s.name)
	s.offset, s.skipped, s.undone = s.offset+n, s.skipped+n, s.undone[min(n, int64(len(s.undone))):]
	if s.w != nil {
		s.recent = nil
	}
}

// end is called when the process has exited.
func (s *stream) end() {
	if len(s.undone) > 0 {
		s.diverge()
	}
}

func (s *stream) diverge() {
	s.note("a recovery undid %s after byte %d, and it goes on from there", s.name, s.offset)
	s.undone, s.diverged = nil, true
}

func (s *stream) collected() []byte {
	if s.w != nil {
		return nil
	}
	return s.recent
}

package guestproto

import (
	"errors"
	"fmt"
	"slices"
	"time"
)

// Cursor is a position in a process's output, and the epoch that gave it out.
// Epoch zero means just these offsets, whatever history they came from.
type Cursor struct {
	Epoch  uint64 `msgpack:"epoch,omitempty"`
	Stdout int64  `msgpack:"stdout,omitempty"`
	Stderr int64  `msgpack:"stderr,omitempty"`
}

// OutputRequest asks for the output after Cursor. It lets a lossless process
// overwrite what lies before.
type OutputRequest struct {
	ID     string `msgpack:"id"`
	Cursor Cursor `msgpack:"cursor"`
	// Limit covers both streams together; see [PieceLimit].
	Limit int `msgpack:"limit,omitempty"`
	// Wait is how long to wait for output or an exit if there is neither.
	Wait time.Duration `msgpack:"wait,omitempty"`
}

// FetchRequest reads output that an earlier poll has reported.
//
// Reading takes two calls because a call that is under way in a snapshot goes
// on in the restored guest, still in the old epoch, while the process writes
// other bytes than it did the first time. Such a call must not mark those bytes
// as served. It cannot, since all bytes up to Until are older than the request.
type FetchRequest struct {
	ID     string `msgpack:"id"`
	Cursor Cursor `msgpack:"cursor"`
	Until  Cursor `msgpack:"until"`
	Limit  int    `msgpack:"limit,omitempty"`
}

// Output is a piece of a process's output.
type Output struct {
	Stdout []byte `msgpack:"stdout,omitempty"`
	Stderr []byte `msgpack:"stderr,omitempty"`
	Next   Cursor `msgpack:"next"`
	// StdoutSkipped and StderrSkipped count the bytes that were dropped
	// between the cursor and this piece.
	StdoutSkipped int64 `msgpack:"stdout_skipped,omitempty"`
	StderrSkipped int64 `msgpack:"stderr_skipped,omitempty"`
	// Exited says that the output is final. It is all read once More is unset.
	Exited bool `msgpack:"exited,omitempty"`
	// More says that bytes after Next are already there.
	More bool `msgpack:"more,omitempty"`
}

// Span is the part of a stream that is retained: Start up to, not including, End.
type Span struct {
	Start int64 `msgpack:"start,omitempty"`
	End   int64 `msgpack:"end,omitempty"`
}

// maxOffset is beyond any real stream, and leaves room to add offsets up.
const maxOffset = 1 << 60

func (s Span) valid() bool {
	return s.Start >= 0 && s.Start <= s.End && s.End <= maxOffset && s.End-s.Start <= MaxRetained
}

// MaxMarks is how many marks a process keeps. A cursor older than all of them
// is interrupted at zero.
const MaxMarks = 32

// Marks holds, by rising epoch, the highest offsets served up to the end of
// each. They roll back with the guest's memory, so they tell which of the bytes
// that a reader has seen belong to this history.
type Marks []Cursor

// at returns the mark of the greatest known epoch that is not after epoch.
func (m Marks) at(epoch uint64) Cursor {
	for _, mark := range slices.Backward(m) {
		if mark.Epoch <= epoch {
			return mark
		}
	}
	return Cursor{}
}

// Raise returns the marks after serving up to c. It leaves m as it is.
func (m Marks) Raise(c Cursor) Marks {
	last := m.at(c.Epoch)
	if c.Stdout <= last.Stdout && c.Stderr <= last.Stderr {
		return m
	}
	c.Stdout, c.Stderr = max(c.Stdout, last.Stdout), max(c.Stderr, last.Stderr)
	for len(m) > 0 && m[len(m)-1].Epoch >= c.Epoch {
		m = m[:len(m)-1]
	}
	return append(slices.Clip(m[max(0, len(m)-MaxMarks+1):]), c)
}

// Status is all that is known of a process, short of its output's bytes.
type Status struct {
	Process Process `msgpack:"process"`
	Epoch   uint64  `msgpack:"epoch"`
	Stdout  Span    `msgpack:"stdout"`
	Stderr  Span    `msgpack:"stderr"`
	Marks   Marks   `msgpack:"marks,omitempty"`
}

// End returns the cursor after the last byte.
func (s Status) End() Cursor {
	return Cursor{Epoch: s.Epoch, Stdout: s.Stdout.End, Stderr: s.Stderr.End}
}

// Validate checks that the status is in range and agrees with itself.
func (s Status) Validate() error {
	if err := s.Process.Validate(); err != nil {
		return err
	}
	if !s.Stdout.valid() || !s.Stderr.valid() {
		return errors.New("the retained output is out of range")
	}
	if len(s.Marks) > MaxMarks {
		return fmt.Errorf("%d marks", len(s.Marks))
	}
	var last Cursor
	for i, m := range s.Marks {
		if i > 0 && m.Epoch <= last.Epoch || !m.between(last, s.End()) {
			return fmt.Errorf("mark %d is out of order", i)
		}
		last = m
	}
	return nil
}

func (c Cursor) between(low, high Cursor) bool {
	return low.Stdout <= c.Stdout && c.Stdout <= high.Stdout && low.Stderr <= c.Stderr && c.Stderr <= high.Stderr
}

// Admit returns an *[Error] unless reading on from c continues the very bytes
// that led to c.
func (s Status) Admit(c Cursor) error {
	if c.Stdout < 0 || c.Stderr < 0 {
		return Errorf(CodeInvalid, "a cursor's offsets cannot be negative")
	}
	if mark := s.Marks.at(c.Epoch); c.Epoch != 0 && c.Epoch != s.Epoch && !c.between(Cursor{}, mark) {
		kept := Cursor{Epoch: s.Epoch, Stdout: min(c.Stdout, mark.Stdout), Stderr: min(c.Stderr, mark.Stderr)}
		return &Error{Code: CodeInterrupted, Cursor: &kept, Message: fmt.Sprintf(
			"the sandbox went back to a snapshot: of the output read so far, %d bytes of stdout and %d of stderr are known to have survived",
			kept.Stdout, kept.Stderr)}
	}
	if !c.between(Cursor{}, s.End()) {
		return Errorf(CodeInvalid, "the cursor is past the end of the output, which is %d bytes of stdout and %d of stderr",
			s.Stdout.End, s.Stderr.End)
	}
	return nil
}

// Source returns a stream's bytes in a span that is retained and not empty.
type Source func(Span) []byte

// Read returns up to limit bytes between from and until. Each stream is sure
// of half the limit, so that a flood on one does not hide the other.
func (s Status) Read(from, until Cursor, limit int, stdout, stderr Source) (Output, error) {
	if err := s.Admit(from); err != nil {
		return Output{}, err
	}
	if !until.between(from, s.End()) {
		return Output{}, Errorf(CodeInvalid, "the end of the read is outside the output")
	}
	o := Span{min(max(from.Stdout, s.Stdout.Start), until.Stdout), until.Stdout}
	e := Span{min(max(from.Stderr, s.Stderr.Start), until.Stderr), until.Stderr}
	room := int64(PieceLimit(limit))
	o.End = min(o.End, o.Start+room-min(e.End-e.Start, room/2))
	e.End = min(e.End, e.Start+room-(o.End-o.Start))
	out := Output{
		Next:          Cursor{Epoch: s.Epoch, Stdout: o.End, Stderr: e.End},
		StdoutSkipped: o.Start - from.Stdout,
		StderrSkipped: e.Start - from.Stderr,
		Exited:        s.Process.Exited,
		More:          o.End < s.Stdout.End || e.End < s.Stderr.End,
	}
	if o.End > o.Start {
		out.Stdout = stdout(o)
	}
	if e.End > e.Start {
		out.Stderr = stderr(e)
	}
	return out, nil
}

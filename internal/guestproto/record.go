package guestproto

import (
	"errors"
	"fmt"
)

// RecordVersion is the format of the records that this program writes.
const RecordVersion = 1

// Record is an exited process and all the output retained of it. Hosts store
// it, so that it can be read without the guest.
type Record struct {
	Version int64   `msgpack:"version"`
	Process Process `msgpack:"process"`
	Stdout  []byte  `msgpack:"stdout,omitempty"`
	Stderr  []byte  `msgpack:"stderr,omitempty"`
	// StdoutStart and StderrStart are the offsets of the first bytes kept.
	StdoutStart int64 `msgpack:"stdout_start,omitempty"`
	StderrStart int64 `msgpack:"stderr_start,omitempty"`
	// Marks count the whole output as served in the epoch that took the
	// record, so cursors that Read gives out stay good in later epochs.
	Marks Marks `msgpack:"marks,omitempty"`
}

// Validate checks a record that was decoded. A newer format is an *[Error]
// with CodeIncompatible.
func (r Record) Validate() error {
	switch {
	case r.Version > RecordVersion:
		return Errorf(CodeIncompatible, "the output record has format %d and this program reads up to %d: upgrade it", r.Version, RecordVersion)
	case r.Version < 1:
		return errors.New("output record: no format version")
	case !r.Process.Exited:
		return errors.New("output record: the process has not exited")
	}
	if err := r.status(0).Validate(); err != nil {
		return fmt.Errorf("output record: %w", err)
	}
	return nil
}

// Read answers as the guest would in the given epoch. The result shares the
// record's memory.
func (r Record) Read(cursor Cursor, limit int, epoch uint64) (Output, error) {
	if err := r.Validate(); err != nil {
		return Output{}, err
	}
	source := func(data []byte, start int64) Source {
		return func(s Span) []byte { return data[s.Start-start : s.End-start : s.End-start] }
	}
	s := r.status(epoch)
	return s.Read(cursor, s.End(), limit, source(r.Stdout, r.StdoutStart), source(r.Stderr, r.StderrStart))
}

func (r Record) status(epoch uint64) Status {
	return Status{
		Process: r.Process,
		Epoch:   epoch,
		Stdout:  Span{r.StdoutStart, r.StdoutStart + int64(len(r.Stdout))},
		Stderr:  Span{r.StderrStart, r.StderrStart + int64(len(r.Stderr))},
		Marks:   r.Marks,
	}
}

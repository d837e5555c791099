package guestproto_test

import (
	"encoding/hex"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/sandstate/sandstate/internal/codec"
	gp "github.com/sandstate/sandstate/internal/guestproto"
)

// A guest writes, is read, is saved and goes back to its snapshots, writing
// other bytes each time. Whatever a reader is allowed to keep is a prefix of
// what the guest holds then.
func TestCursorsNeverSplice(t *testing.T) {
	type guest struct {
		data  []byte
		marks gp.Marks
	}
	type reader struct {
		data   []byte
		cursor gp.Cursor
	}
	rapid.Check(t, func(t *rapid.T) {
		var live, saved guest
		var readers [2]reader
		epoch := uint64(1)
		t.Repeat(map[string]func(*rapid.T){
			"write": func(*rapid.T) { live.data = append(slices.Clip(live.data), byte(epoch), byte(epoch)) },
			"save":  func(*rapid.T) { saved = live },
			"restore": func(*rapid.T) {
				live = saved
				epoch++
			},
			"read": func(t *rapid.T) {
				r := &readers[rapid.IntRange(0, 1).Draw(t, "reader")]
				s := gp.Status{Process: gp.Process{ID: "p"}, Epoch: epoch, Stdout: gp.Span{End: int64(len(live.data))}, Marks: live.marks}
				require.NoError(t, s.Validate())
				out, err := s.Read(r.cursor, s.End(), rapid.IntRange(1, 5).Draw(t, "limit"),
					func(s gp.Span) []byte { return live.data[s.Start:s.End] }, nil)
				if err == nil {
					r.data, r.cursor, live.marks = append(r.data, out.Stdout...), out.Next, live.marks.Raise(out.Next)
				} else {
					var e *gp.Error
					require.ErrorAs(t, err, &e)
					require.Equal(t, gp.CodeInterrupted, e.Code)
					r.data, r.cursor = r.data[:e.Cursor.Stdout], *e.Cursor
				}
				require.Equal(t, string(live.data[:len(r.data)]), string(r.data))
			},
		})
	})
}

func TestMarksStayBounded(t *testing.T) {
	var marks gp.Marks
	for i := range int64(100) {
		marks = marks.Raise(gp.Cursor{Epoch: uint64(i + 1), Stdout: i + 1})
	}
	require.Len(t, marks, gp.MaxMarks)
	s := gp.Status{Epoch: 101, Stdout: gp.Span{End: 100}, Marks: marks}
	require.NoError(t, s.Admit(gp.Cursor{Epoch: 100, Stdout: 100}))
	require.ErrorContains(t, s.Admit(gp.Cursor{Epoch: 1, Stdout: 1}), "0 bytes of stdout")
}

var record = gp.Record{
	Version: 1, Process: gp.Process{ID: "p", PID: 2, Exited: true, ExitCode: 137, Signal: 9, TimedOut: true},
	Stdout: []byte("oooooo"), Stderr: []byte("eee"), StdoutStart: 3, StderrStart: 4,
	Marks: gp.Marks{{Epoch: 5, Stdout: 9, Stderr: 7}},
}

func TestStreamsShareTheLimit(t *testing.T) {
	var pieces []string
	for out := (gp.Output{More: true}); out.More; pieces = append(pieces, string(out.Stdout)+string(out.Stderr)) {
		var err error
		out, err = record.Read(out.Next, 4, 6)
		require.NoError(t, err)
	}
	require.Equal(t, []string{"ooee", "oooe", "o"}, pieces)
}

func TestStoredRecordStaysReadable(t *testing.T) {
	stored, err := hex.DecodeString("" +
		"87a776657273696f6e01a770726f6365737386a26964a170a370696402a6657869746564c3a9657869745f636f6465cc89a67369676e61" +
		"6c09a974696d65645f6f7574c3a67374646f7574c4066f6f6f6f6f6fa6737464657272c403656565ac7374646f75745f737461727403ac" +
		"7374646572725f737461727404a56d61726b739183a565706f636805a67374646f757409a673746465727207")
	require.NoError(t, err)
	var r gp.Record
	require.NoError(t, codec.Unmarshal(stored, &r))
	require.Equal(t, record, r)
}

func TestDamagedOrNewerRecordIsRefused(t *testing.T) {
	for want, spoil := range map[string]func(*gp.Record){
		"format 2":     func(r *gp.Record) { r.Version = 2 },
		"no format":    func(r *gp.Record) { r.Version = 0 },
		"not exited":   func(r *gp.Record) { r.Process.Exited = false },
		"out of range": func(r *gp.Record) { r.StdoutStart = 1<<63 - 1 },
		"out of order": func(r *gp.Record) { r.Stdout = nil },
	} {
		r := record
		spoil(&r)
		_, err := r.Read(gp.Cursor{}, 0, 1)
		require.ErrorContains(t, err, want)
	}
}

package compare

import (
	"bytes"
	"encoding/binary"
	"io"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// listingBudget bounds the bytes that one folder's entries take in memory. A
// larger folder is read several times, for one range of names after another.
var listingBudget = 16 << 20

type entry struct {
	name  string
	inode uint64
	mode  uint32
}

func (e entry) weight() int { return 32 + len(e.name) }

// listing yields a folder's entries in order. The zero value is empty.
type listing struct {
	fd      int
	entries []entry
	last    string // the greatest name that has been in entries
	more    bool   // there may be greater ones
	mirror  bool   // it equals the newer side's, and so is not read
}

// next takes the least name from the two listings, and returns its file on each
// side that has it.
func (w *walker) next(before, after *listing) (a, b *file, err error) {
	for _, l := range [...]*listing{before, after} {
		if len(l.entries) == 0 && l.more && !l.mirror {
			if err := w.fill(l); err != nil {
				return nil, nil, err
			}
		}
	}
	if before.mirror {
		before.entries = after.entries
		return before.take(), after.take(), nil
	}
	order := 0
	if len(before.entries) > 0 && len(after.entries) > 0 {
		order = strings.Compare(before.entries[0].name, after.entries[0].name)
	}
	if order <= 0 {
		a = before.take()
	}
	if order >= 0 {
		b = after.take()
	}
	return a, b, nil
}

func (l *listing) take() *file {
	if len(l.entries) == 0 {
		return nil
	}
	e := l.entries[0]
	l.entries = l.entries[1:]
	return &file{dir: l.fd, name: e.name, inode: e.inode, mode: e.mode}
}

// fill reads the whole folder, and keeps as many of the names after l.last as fit.
func (w *walker) fill(l *listing) error {
	if l.last != "" {
		if _, err := unix.Seek(l.fd, 0, io.SeekStart); err != nil {
			return err
		}
	}
	l.entries, l.more = nil, false
	weight, ceiling := 0, ""
	err := w.readFolder(l.fd, func(e entry) {
		if e.name <= l.last || l.more && e.name > ceiling {
			return
		}
		l.entries = append(l.entries, e)
		if weight += e.weight(); weight <= listingBudget {
			return
		}
		l.sort()
		l.entries = slices.Delete(l.entries, (len(l.entries)+1)/2, len(l.entries))
		weight, ceiling, l.more = 0, l.entries[len(l.entries)-1].name, true
		for _, e := range l.entries {
			weight += e.weight()
		}
	})
	if l.sort(); len(l.entries) > 0 {
		l.last = l.entries[len(l.entries)-1].name
	}
	return err
}

// sort also drops the repeated names that a damaged folder may have.
func (l *listing) sort() {
	slices.SortFunc(l.entries, func(a, b entry) int { return strings.Compare(a.name, b.name) })
	l.entries = slices.CompactFunc(l.entries, func(a, b entry) bool { return a.name == b.name })
}

// readFolder decodes struct linux_dirent64 itself, since package os hides the inode.
func (w *walker) readFolder(fd int, add func(entry)) error {
	const lengthAt, typeAt, nameAt = 16, 18, 19
	for {
		w.Progress()
		n, err := unix.Getdents(fd, w.scratch)
		if n <= 0 {
			return err
		}
		for records := w.scratch[:n]; len(records) > 0; {
			length := binary.NativeEndian.Uint16(records[lengthAt:])
			name, _, _ := bytes.Cut(records[nameAt:length], []byte{0})
			if string(name) != "." && string(name) != ".." {
				add(entry{name: string(name), inode: binary.NativeEndian.Uint64(records), mode: uint32(records[typeAt]) << 12})
			}
			records = records[length:]
		}
	}
}

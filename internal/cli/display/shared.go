package display

import (
	"io"
	"strconv"
	"strings"

	"github.com/sandstate/sandstate/schemas"
)

// Stores writes a row for each store.
func Stores(w io.Writer, list schemas.StoreList) error {
	rows := [][]string{{"NAME", "STATE", "SEQUENCE", "AGE", "UPDATED"}}
	for _, s := range list.Stores {
		rows = append(rows, []string{s.Name, state(s.State, s.Damage), strconv.FormatUint(s.Sequence, 10), age(s.CreatedAt), stamp(s.UpdatedAt)})
	}
	return Table(w, rows)
}

// StoreState writes a store's state as a sentence.
func StoreState(w io.Writer, s schemas.Store) error {
	return Line(w, "store %s is %s%s", s.Name, s.State, after(": ", s.Detail))
}

// Drives writes a row for each drive.
func Drives(w io.Writer, list schemas.DriveList) error {
	rows := [][]string{{"NAME", "STATE", "FILES", "SIZE", "AGE", "UPDATED"}}
	for _, d := range list.Drives {
		rows = append(rows, []string{d.Name, state(d.State, d.Damage), strconv.FormatInt(d.Files, 10), d.Size.String(), age(d.CreatedAt), stamp(d.UpdatedAt)})
	}
	return Table(w, rows)
}

// DriveState writes a drive's state as a sentence.
func DriveState(w io.Writer, d schemas.Drive) error {
	if d.Files == 0 {
		return Line(w, "drive %s is %s%s", d.Name, d.State, after(": ", d.Detail))
	}
	return Line(w, "drive %s is %s, with %v in %s%s", d.Name, d.State, d.Size, count(int(d.Files), "file"), after(": ", d.Detail))
}

func drives(list []schemas.DriveMount) string {
	var pairs []string
	for _, d := range list {
		pairs = append(pairs, d.Drive+":"+d.Path)
	}
	return strings.Join(pairs, ",")
}

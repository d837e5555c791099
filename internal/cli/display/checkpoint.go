package display

import (
	"cmp"
	"io"
	"strconv"
	"strings"

	"github.com/sandstate/sandstate/schemas"
)

// Rollback says where a rollback went, whether that ended the processes, and
// which command undoes it. That command gets flags too.
func Rollback(w io.Writer, r schemas.Rollback, flags ...string) error {
	err := Line(w, "%s is back at %s, %s%s", r.Name, r.Checkpoint, r.State, after(" on ", r.Host))
	switch why := after(": ", r.Detail); {
	case r.Boot == schemas.BootCold && r.State == schemas.StateRunning:
		err = cmp.Or(err, Line(w, "it booted cold, without its processes%s", why))
	case r.Boot == schemas.BootCold:
		err = cmp.Or(err, Line(w, "it will boot cold, without its processes%s", why))
	case r.Detail != "":
		err = cmp.Or(err, Line(w, "%s", r.Detail))
	}
	if r.Undo == "" {
		return err
	}
	return cmp.Or(err, Line(w, "to undo: sandstate rollback %s %s%s", r.Name, r.Undo, after(" ", strings.Join(flags, " "))))
}

// Verification says what a verify that passed has proved.
func Verification(w io.Writer, sandbox string, v schemas.Verification) error {
	what := "the newest snapshot"
	if v.Checkpoint != "" {
		what = "checkpoint " + v.Checkpoint
	}
	how := "booted cold"
	if v.Boot == schemas.BootMemory {
		how = "resumed from memory"
	}
	return Line(w, "%s of %s is sound: %v match their hashes, it %s, and %s checked clean", what, sandbox, v.Bytes, how, count(v.Disks, "filesystem"))
}

// Change writes one line of a diff. A path that is not all visible characters
// is quoted, so that no other file's name can pass for it.
func Change(w io.Writer, c schemas.FileChange) error {
	path := cmp.Or(string(c.PathBase64), c.Path)
	if c.Type == "dir" && !strings.HasSuffix(path, "/") {
		path += "/"
	}
	if Clean(path) != path || strings.TrimSpace(path) != path {
		path = strconv.QuoteToGraphic(path)
	}
	return Line(w, "%-7s  %s", c.Change, path)
}

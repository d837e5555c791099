package display

import (
	"cmp"
	"fmt"
	"io"
	"strconv"
	"time"

	"github.com/sandstate/sandstate/internal/protocol"
	"github.com/sandstate/sandstate/schemas"
)

var typeLetters = map[string]string{
	schemas.FileRegular: "-", schemas.FileDir: "d", schemas.FileSymlink: "l", schemas.FileFIFO: "p",
	schemas.FileSocket: "s", schemas.FileCharDevice: "c", schemas.FileBlockDevice: "b",
}

// FileLine writes an entry as ls -l would. The columns have fixed widths, so that
// entries can be written as they come.
func FileLine(w io.Writer, e schemas.FileEntry) error {
	return Line(w, "%s  %-8s %-8s %10d  %s  %s%s", permissionLetters(e), cmp.Or(e.User, fmt.Sprint(e.UID)), cmp.Or(e.Group, fmt.Sprint(e.GID)),
		e.Size, e.ModifiedAt.Local().Format(time.DateTime), protocol.Join(e.Name, e.NameBase64), after(" -> ", linkTarget(e)))
}

// File writes a row for each field of an entry.
func File(w io.Writer, e schemas.FileEntry) error {
	return fields(w, [][]string{
		{"path", string(protocol.Join(e.Name, e.NameBase64))}, {"type", e.Type}, {"target", linkTarget(e)},
		{"size", strconv.FormatInt(e.Size, 10)}, {"mode", fmt.Sprintf("%04o %s", e.Mode, permissionLetters(e))},
		{"user", fmt.Sprint(e.UID) + after(" ", e.User)}, {"group", fmt.Sprint(e.GID) + after(" ", e.Group)}, {"modified", stamp(e.ModifiedAt)},
	})
}

func linkTarget(e schemas.FileEntry) string { return string(protocol.Join(e.Target, e.TargetBase64)) }

func permissionLetters(e schemas.FileEntry) string {
	letters := []byte("rwxrwxrwx")
	for i := range letters {
		if e.Mode&(0o400>>i) == 0 {
			letters[i] = '-'
		}
	}
	for i, special := range []string{"sS", "sS", "tT"} {
		if x := &letters[3*i+2]; e.Mode&(0o4000>>i) != 0 && *x == 'x' {
			*x = special[0]
		} else if e.Mode&(0o4000>>i) != 0 {
			*x = special[1]
		}
	}
	return cmp.Or(typeLetters[e.Type], "?") + string(letters)
}

package display

import (
	"cmp"
	"fmt"
	"io"
	"strconv"
	"strings"

	"github.com/sandstate/sandstate/schemas"
)

// Image writes a row for each field that is set.
func Image(w io.Writer, i schemas.Image) error {
	rows := [][]string{{"name", i.Name}, {"holds", holds(i.Booted)}, {"arch", strings.Join(i.Archs, ",")}}
	if i.Shared {
		rows = append(rows, []string{"shared", "by every namespace"})
	}
	if i.CPUs > 0 {
		rows = append(rows, []string{"cpus", strconv.Itoa(i.CPUs)}, []string{"memory", i.Memory.String()})
	}
	rows = append(rows, []string{"disk", i.Disk.String()}, []string{"committed from", origin(i.Origin)})
	if i.Source != nil {
		rows = append(rows, []string{"imported from", cmp.Or(i.Source.Reference, "an archive")}, []string{"digest", i.Source.Digest})
	}
	return fields(w, append(rows, []string{"updated", stamp(i.UpdatedAt)}))
}

// Imported says what a new image was made of.
func Imported(w io.Writer, i schemas.Image) error {
	return Line(w, "image %s is imported%s, and needs a disk of %v", i.Name, after(" from ", importSource(i.Source)), i.Disk)
}

// importSource shortens the digest as Docker does.
func importSource(s *schemas.ImageSource) string {
	switch {
	case s == nil:
		return ""
	case s.Digest == "" || strings.HasSuffix(s.Reference, s.Digest):
		return cmp.Or(s.Reference, "an archive")
	}
	return fmt.Sprintf("%s (%.19s)", cmp.Or(s.Reference, "an archive"), s.Digest)
}

package display

import (
	"cmp"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/sandstate/sandstate/schemas"
)

// Volumes writes a row for each volume.
func Volumes(w io.Writer, list schemas.VolumeList) error {
	rows := [][]string{{"NAME", "STATE", "SIZE", "SANDBOX", "PATH", "AGE"}}
	for _, v := range list.Volumes {
		rows = append(rows, []string{v.Name, state(v.State, v.Damage), v.Size.String(), v.Sandbox, v.Path, age(v.CreatedAt)})
	}
	return Table(w, rows)
}

// Volume writes a row for each field that is set.
func Volume(w io.Writer, v schemas.Volume) error {
	return fields(w, [][]string{
		{"name", v.Name}, {"namespace", v.Namespace}, {"uid", v.UID},
		{"state", string(v.State)}, {"detail", v.Detail}, {"damage", v.Damage},
		{"size", v.Size.String()}, {"sandbox", v.Sandbox}, {"path", v.Path}, {"cloned from", v.Source},
		{"sequence", strconv.FormatUint(v.Sequence, 10)}, {"created", stamp(v.CreatedAt)}, {"updated", stamp(v.UpdatedAt)},
	})
}

// VolumeState writes a volume's state as a sentence.
func VolumeState(w io.Writer, v schemas.Volume) error {
	if v.State == schemas.StateDeleted {
		return Line(w, "volume %s is deleted%s", v.Name, after(": ", v.Detail))
	}
	return Line(w, "volume %s (%v) is %s%s%s%s", v.Name, v.Size, v.State, after(" to ", v.Sandbox), after(" at ", v.Path), after(": ", v.Detail))
}

// Images writes a row for each image.
func Images(w io.Writer, list schemas.ImageList) error {
	rows := [][]string{{"NAME", "HOLDS", "ARCH", "CPUS", "MEMORY", "DISK", "AGE", "FROM"}}
	for _, i := range list.Images {
		contents, from := holds(i.Booted), cmp.Or(origin(i.Origin), importSource(i.Source))
		if i.Damage != "" {
			contents = "damaged"
		}
		if i.Shared {
			from = "(shared)"
		}
		var cpus, memory string
		if i.CPUs > 0 {
			cpus, memory = strconv.Itoa(i.CPUs), i.Memory.String()
		}
		rows = append(rows, []string{i.Name, contents, strings.Join(i.Archs, ","), cpus, memory, i.Disk.String(), age(i.UpdatedAt), from})
	}
	return Table(w, rows)
}

// Committed says what a new image holds.
func Committed(w io.Writer, i schemas.Image) error {
	return Line(w, "image %s holds the %s%s", i.Name, holds(i.Booted), after(" of ", origin(i.Origin)))
}

// Usage writes a row for each sandbox, and then why any may be wrong.
func Usage(w io.Writer, list schemas.UsageList) error {
	rows := [][]string{{"NAME", "STATE", "CPUS", "MEMORY", "RUNNING", "PAUSED", "STORED", "SHARED"}}
	for _, u := range list.Sandboxes {
		rows = append(rows, []string{
			u.Name, state(u.State, u.Damage), strconv.Itoa(u.CPUs), u.Memory.String(),
			span(u.RunningSeconds), span(u.PausedSeconds), u.StoredBytes.String(), u.SharedBytes.String(),
		})
	}
	err := Table(w, rows)
	for _, u := range list.Sandboxes {
		if u.Damage != "" {
			err = cmp.Or(err, Line(w, "the figures of %s may be wrong: %s", u.Name, u.Damage))
		}
	}
	return err
}

func span(seconds float64) string {
	return time.Duration(seconds * float64(time.Second)).Round(time.Second).String()
}

// Collection says what was freed, kept and spared.
func Collection(w io.Writer, c schemas.Collection) error {
	freed, kept, spared := "freed", "kept", "spared"
	if c.DryRun {
		freed, kept, spared = "would free", "would keep", "would spare"
	}
	err := cmp.Or(
		Line(w, "%s %v in %s", freed, c.FreedBytes, count(c.FreedObjects, "object")),
		Line(w, "%s %v in %s", kept, c.KeptBytes, count(c.KeptObjects, "object")))
	if c.SparedObjects == 0 {
		return err
	}
	return cmp.Or(err, Line(w, "%s %v in %s that work under way may need", spared, c.SparedBytes, count(c.SparedObjects, "object")))
}

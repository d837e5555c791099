package display

import (
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/sandstate/sandstate/schemas"
)

// Sandboxes writes a row for each sandbox.
func Sandboxes(w io.Writer, list []schemas.Sandbox) error {
	rows := [][]string{{"NAME", "STATE", "HOST", "IMAGE", "CPUS", "MEMORY", "AGE", "LABELS"}}
	for _, s := range list {
		state := string(s.State)
		if s.Damage != "" {
			state = "damaged"
		}
		rows = append(rows, []string{s.Name, state, s.Host, s.Image, strconv.Itoa(s.CPUs), s.Memory.String(), age(s.CreatedAt), labels(s.Labels)})
	}
	return Table(w, rows)
}

// Sandbox writes a row for each field that is set.
func Sandbox(w io.Writer, s schemas.Sandbox) error {
	var snapshot string
	if s.Snapshot != nil && !s.Snapshot.TakenAt.IsZero() {
		holds := "disks"
		if s.Snapshot.Memory {
			holds = "memory and disks"
		}
		snapshot = fmt.Sprintf("%s, through event %d, taken %s", holds, s.Snapshot.Through, stamp(s.Snapshot.TakenAt))
	}
	return Table(w, slices.DeleteFunc([][]string{
		{"name", s.Name}, {"namespace", s.Namespace}, {"uid", s.UID},
		{"state", string(s.State)}, {"reason", s.Reason}, {"detail", s.Detail}, {"damage", s.Damage}, {"host", s.Host},
		{"image", s.Image}, {"cpus", strconv.Itoa(s.CPUs)}, {"memory", s.Memory.String()}, {"disk", s.Disk.String()},
		{"durability", string(s.Durability)}, {"labels", labels(s.Labels)}, {"env", strings.Join(s.EnvNames, ",")},
		{"snapshot", snapshot}, {"sequence", strconv.FormatUint(s.Sequence, 10)},
		{"created", stamp(s.CreatedAt)}, {"updated", stamp(s.UpdatedAt)},
	}, func(row []string) bool { return row[1] == "" }))
}

// State writes a sandbox's state as a sentence.
func State(w io.Writer, s schemas.Sandbox) error {
	line := s.Name + " is " + string(s.State)
	if s.Host != "" {
		line += " on " + s.Host
	}
	if s.Detail != "" {
		line += ": " + s.Detail
	}
	_, err := fmt.Fprintln(w, Clean(line))
	return err
}

// Hosts writes a row for each host.
func Hosts(w io.Writer, list []schemas.Host) error {
	rows := [][]string{{"NAME", "STATE", "SANDBOXES", "MEMORY", "CPUS", "ARCH", "VMM", "ACCEL", "AGE"}}
	for _, h := range list {
		rows = append(rows, []string{
			h.Name, h.State, strconv.Itoa(h.Sandboxes), h.MemoryUsed.String() + "/" + h.Memory.String(), strconv.Itoa(h.CPUs),
			h.Platform.Arch, strings.TrimSpace(h.Platform.VMM + " " + h.Platform.Version), h.Platform.Accel, age(h.StartedAt),
		})
	}
	return Table(w, rows)
}

// Processes writes a row for each process.
func Processes(w io.Writer, list []schemas.Process) error {
	rows := [][]string{{"ID", "STATE", "EXIT", "AGE", "NOTES", "COMMAND"}}
	for _, p := range list {
		var exit string
		if p.ExitCode != nil {
			exit = strconv.Itoa(*p.ExitCode)
		}
		var notes []string
		for note, holds := range map[string]bool{"detached": p.Detached, "recovered": p.Recovered, "retried": p.Retries > 0, "timed-out": p.TimedOut} {
			if holds {
				notes = append(notes, note)
			}
		}
		slices.Sort(notes)
		rows = append(rows, []string{p.ID, string(p.State), exit, age(p.StartedAt), strings.Join(notes, ","), commandLine(p.Argv)})
	}
	return Table(w, rows)
}

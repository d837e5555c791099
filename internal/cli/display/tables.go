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
		rows = append(rows, []string{s.Name, state(s.State, s.Damage), s.Host, s.Image, strconv.Itoa(s.CPUs), s.Memory.String(), age(s.CreatedAt), labels(s.Labels)})
	}
	return Table(w, rows)
}

// Sandbox writes a row for each field that is set.
func Sandbox(w io.Writer, s schemas.Sandbox) error {
	var snapshot string
	if s.Snapshot != nil && !s.Snapshot.TakenAt.IsZero() {
		snapshot = fmt.Sprintf("%s, through event %d, taken %s", holds(s.Snapshot.Memory), s.Snapshot.Through, stamp(s.Snapshot.TakenAt))
	}
	return fields(w, [][]string{
		{"name", s.Name}, {"namespace", s.Namespace}, {"uid", s.UID},
		{"state", string(s.State)}, {"reason", s.Reason}, {"detail", s.Detail}, {"damage", s.Damage}, {"host", s.Host},
		{"image", s.Image}, {"cpus", strconv.Itoa(s.CPUs)}, {"memory", s.Memory.String()}, {"disk", s.Disk.String()},
		{"volumes", mounts(s.Volumes...)}, {"drives", drives(s.Drives)}, {"stores", strings.Join(s.Stores, ",")}, {"forked from", origin(s.Origin)},
		{"durability", string(s.Durability)}, {"labels", labels(s.Labels)}, {"env", strings.Join(s.EnvNames, ",")},
		{"egress", string(s.Egress)}, {"idle", s.Idle.String()}, {"held until", upcoming(s.HeldUntil)},
		{"standby", s.Standby.String()}, {"stops at", upcoming(s.StopsAt)},
		{"snapshot", snapshot}, {"sequence", strconv.FormatUint(s.Sequence, 10)},
		{"created", stamp(s.CreatedAt)}, {"updated", stamp(s.UpdatedAt)},
	})
}

// fields writes the pairs of name and value that have a value.
func fields(w io.Writer, rows [][]string) error {
	return Table(w, slices.DeleteFunc(rows, func(row []string) bool { return row[1] == "" }))
}

func state[S ~string](s S, damage string) string {
	if damage != "" {
		return "damaged"
	}
	return string(s)
}

func holds(memory bool) string {
	if memory {
		return "memory and disks"
	}
	return "disks"
}

func origin(o *schemas.Origin) string {
	switch {
	case o == nil:
		return ""
	case o.Run != "":
		return o.Sandbox + ", by run " + o.Run
	case o.Checkpoint == "":
		return o.Sandbox
	}
	return o.Sandbox + " at " + o.Checkpoint
}

func mounts(list ...schemas.Mount) string {
	var pairs []string
	for _, m := range list {
		pairs = append(pairs, m.Volume+":"+m.Path)
	}
	return strings.Join(pairs, ",")
}

// State writes a sandbox's state as a sentence.
func State(w io.Writer, s schemas.Sandbox) error {
	return Line(w, "%s is %s%s%s", s.Name, s.State, after(" on ", s.Host), after(": ", s.Detail))
}

// Hosts writes a row for each host.
func Hosts(w io.Writer, list []schemas.Host) error {
	rows := [][]string{{"NAME", "STATE", "SANDBOXES", "MEMORY", "CPUS", "ARCH", "VMM", "ACCEL", "AGE"}}
	for _, h := range list {
		if h.Drained {
			h.State += ",drained"
		}
		rows = append(rows, []string{
			h.Name, h.State, strconv.Itoa(h.Sandboxes), h.MemoryUsed.String() + "/" + h.Memory.String(), strconv.Itoa(h.CPUs),
			h.Platform.Arch, strings.TrimSpace(h.Platform.VMM + " " + h.Platform.Version), h.Platform.Accel, age(h.StartedAt),
		})
	}
	return Table(w, rows)
}

// Drain writes what became of each sandbox, and then of the host.
func Drain(w io.Writer, d schemas.Drain) error {
	var lines []string
	for _, key := range d.Moved {
		lines = append(lines, Clean(key)+" has moved")
	}
	for _, key := range d.Paused {
		lines = append(lines, Clean(key)+" is paused, since no other host could take it")
	}
	state := " takes sandboxes"
	if d.Drained {
		state = " is drained"
	}
	_, err := io.WriteString(w, strings.Join(append(lines, "host "+Clean(d.Host)+state), "\n")+"\n")
	return err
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
		for note, holds := range map[string]bool{
			"detached": p.Detached, "recovered": p.Recovered, "retried": p.Retries > 0, "timed-out": p.TimedOut,
			"terminal": p.Terminal, "hold": p.Hold, "restart": p.Restart,
		} {
			if holds {
				notes = append(notes, note)
			}
		}
		slices.Sort(notes)
		rows = append(rows, []string{p.ID, string(p.State), exit, age(p.StartedAt), strings.Join(notes, ","), commandLine(p.Argv)})
	}
	return Table(w, rows)
}

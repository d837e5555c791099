package display

import (
	"encoding/json"
	"fmt"
	"io"
	"strconv"
	"strings"

	"github.com/sandstate/sandstate/events"
	"github.com/sandstate/sandstate/schemas"
)

// Event writes a sandbox's event on one line. The columns have fixed widths,
// so that events can be written as they come.
func Event(w io.Writer, raw []byte) error {
	e, err := events.Decode(raw)
	if err != nil {
		return err
	}
	var d schemas.SandboxEvent
	if err := json.Unmarshal(e.Data, &d); err != nil {
		return fmt.Errorf("read event %d: %w", e.Sequence, err)
	}
	line := fmt.Sprintf("%4d  %s  %-18s  %s", e.Sequence, stamp(e.Time), e.Type, summary(e.Type, d))
	_, err = fmt.Fprintln(w, Clean(strings.TrimRight(line, " ")))
	return err
}

func summary(eventType string, d schemas.SandboxEvent) string {
	var parts []string
	add := func(key, value string) {
		if value != "" {
			parts = append(parts, key+"="+commandLine([]string{value}))
		}
	}
	if d.To != "" {
		parts = append(parts, string(d.From)+" -> "+string(d.To))
	}
	if p := d.Process; p != nil {
		add("process", p.ID)
		if p.ExitCode != nil {
			add("exit", strconv.Itoa(*p.ExitCode))
		}
		if p.Signal != 0 {
			add("signal", strconv.Itoa(p.Signal))
		}
	}
	if d.File != nil {
		add("path", d.File.Path)
		add("size", schemas.Size(d.File.Size).String())
	}
	if op := d.FileChange; op != nil {
		add(op.Verb, op.Path)
		add("to", op.To)
	}
	if s := d.Spec; s != nil && eventType == schemas.EventConfigured {
		add("cpus", strconv.Itoa(s.CPUs))
		add("memory", s.Memory.String())
		add("disk", s.Disk.String())
		add("durability", string(s.Durability))
		add("idle", s.Idle.String())
		add("standby", s.Standby.String())
		add("egress", string(s.Egress))
	}
	if !d.HeldUntil.IsZero() {
		add("until", stamp(d.HeldUntil))
	} else if eventType == schemas.EventHeld {
		parts = append(parts, "released")
	}
	if c := d.Checkpoint; c != nil {
		add("checkpoint", c.Name)
		add("comment", c.Comment)
	}
	add("undo", d.Undo)
	if v := d.Verification; v != nil {
		add("checkpoint", v.Checkpoint)
		add("ok", strconv.FormatBool(v.OK))
		add("problem", v.Problem)
	}
	var children, failed []string
	for _, c := range d.Children {
		if c.Error == nil {
			children = append(children, c.Name)
		} else {
			failed = append(failed, c.Name)
		}
	}
	add("children", strings.Join(children, ","))
	add("failed", strings.Join(failed, ","))
	if d.Unpin != 0 {
		add("ends", strconv.FormatUint(d.Unpin, 10))
	}
	if d.Spec != nil && d.From == schemas.StateNone {
		add("forked_from", origin(d.Spec.Origin))
	}
	if d.Volume != nil {
		add("volume", mounts(*d.Volume))
	} else if d.Spec != nil && d.Pin == nil { // a pin only repeats them
		for _, a := range d.Spec.Volumes {
			add("volume", mounts(a.Mount))
		}
	}
	add("denied", denials(d.Denied))
	if d.DeniedMore > 0 {
		add("more", strconv.Itoa(d.DeniedMore))
	}
	if p := d.Preview; p != nil {
		add("preview", p.ID)
		add("port", strconv.Itoa(p.Port))
	}
	add("host", d.Host)
	add("reason", d.Reason)
	add("boot", d.Boot)
	add("lost_host", d.LostHost)
	if d.Lost != nil {
		add("lost", strconv.Itoa(len(d.Lost)+d.LostMore))
	}
	add("interrupted", strings.Join(d.Interrupted, ","))
	add("retried", strings.Join(d.Retried, ","))
	add("removed", strings.Join(d.Removed, ","))
	add("disks_only", strings.Join(d.DisksOnly, ","))
	add("detail", d.Detail)
	return strings.Join(parts, " ")
}

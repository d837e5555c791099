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
	line := fmt.Sprintf("%4d  %s  %-14s  %s", e.Sequence, stamp(e.Time), e.Type, summary(d))
	_, err = fmt.Fprintln(w, Clean(strings.TrimRight(line, " ")))
	return err
}

func summary(d schemas.SandboxEvent) string {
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
	add("host", d.Host)
	add("reason", d.Reason)
	add("boot", d.Boot)
	add("lost_host", d.LostHost)
	if d.Lost != nil {
		add("lost", strconv.Itoa(len(d.Lost)+d.LostMore))
	}
	add("interrupted", strings.Join(d.Interrupted, ","))
	add("retried", strings.Join(d.Retried, ","))
	add("detail", d.Detail)
	return strings.Join(parts, " ")
}

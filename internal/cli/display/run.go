package display

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/sandstate/sandstate/internal/protocol"
	"github.com/sandstate/sandstate/schemas"
)

// shownValue bounds a value in a table.
const shownValue = 100

// Runs writes a row for each run.
func Runs(w io.Writer, list schemas.RunList) error {
	rows := [][]string{{"NAME", "WORKFLOW", "STATE", "STEPS", "SANDBOX", "AGE", "WAITING FOR"}}
	for _, r := range list.Runs {
		rows = append(rows, []string{r.Name, r.Workflow, state(r.State, r.Damage), strconv.Itoa(r.Steps), r.Sandbox, age(r.CreatedAt), awaited(r, 3)})
	}
	return Table(w, rows)
}

// awaited lists the first few things that a run waits for.
func awaited(r schemas.Run, most int) string {
	switch {
	case r.Block != nil:
		return "a person: " + strings.ReplaceAll(r.Block.Reason, "_", " ") + after(" at step ", r.Block.Step)
	case r.State == schemas.RunReady:
		return "a worker"
	}
	var things []string
	for _, step := range r.Open {
		if len(things) == most {
			things = append(things, "more")
			break
		}
		things = append(things, pending(step))
	}
	return strings.Join(things, ", ")
}

func pending(step schemas.Step) string {
	var until string
	if !step.Until.IsZero() {
		until = stamp(step.Until)
	}
	switch {
	case step.Kind == schemas.StepWait:
		return fmt.Sprintf("signal %q%s", step.Name, after(" until ", until))
	case step.Kind == schemas.StepCall && step.Attempt > 1:
		return fmt.Sprintf("attempt %d of %q%s", step.Attempt, step.Name, after(" at ", until))
	}
	return fmt.Sprintf("%s %q%s", step.Kind, step.Name, after(" until ", until))
}

// RunState writes a run's state as a sentence.
func RunState(w io.Writer, r schemas.Run) error {
	if r.Block != nil {
		return Line(w, "run %s is blocked: %s", r.Name, r.Block.Detail)
	}
	return Line(w, "run %s is %s%s", r.Name, r.State, after(", in sandbox ", r.Sandbox))
}

// Run writes a row for each field that is set, and then a block's message as it is.
func Run(w io.Writer, r schemas.Run) error {
	var forked, failure string
	if o := r.Origin; o != nil {
		forked = o.Run + after(" at step ", o.Step)
	}
	if r.Failure != nil {
		failure = r.Failure.Message
	}
	block := *cmp.Or(r.Block, &schemas.Block{})
	err := fields(w, [][]string{
		{"name", r.Name}, {"namespace", r.Namespace}, {"uid", r.UID}, {"workflow", r.Workflow}, {"state", string(r.State)},
		{"worker", r.Worker}, {"waiting for", awaited(r, len(r.Open))}, {"blocked", block.Detail},
		{"recorded", call(block.Recorded)}, {"replayed", call(block.Replayed)},
		{"sandbox", r.Sandbox}, {"forked from", forked}, {"labels", labels(r.Labels)}, {"steps", strconv.Itoa(r.Steps)},
		{"input", value(r.Input)}, {"result", value(r.Result)}, {"failure", failure},
		{"created", stamp(r.CreatedAt)}, {"updated", stamp(r.UpdatedAt)},
	})
	if block.Message != "" {
		for line := range strings.Lines("\n" + block.Message) {
			err = cmp.Or(err, Line(w, "%s", strings.ReplaceAll(strings.TrimRight(line, "\r\n"), "\t", "    ")))
		}
	}
	return err
}

func call(c *schemas.Call) string {
	if c == nil {
		return ""
	}
	return fmt.Sprintf("%s %q %s (digest %.8s)", c.Kind, c.Name, c.Input, c.InputDigest)
}

func value(v schemas.Value) string {
	return protocol.Cut(string(v[:min(len(v), 2*shownValue)]), shownValue)
}

// Timeline writes a row for each entry of a run's history.
func Timeline(w io.Writer, name string, entries []schemas.Entry) error {
	rows := [][]string{{"TIME", "STEP", "EVENT", "DETAIL"}}
	for _, e := range entries {
		var id string
		what, detail := strings.ReplaceAll(e.Type, "_", " "), entryDetail(e)
		if s := e.Step; s != nil {
			id = s.ID
			if e.Block == nil {
				what, detail = fmt.Sprintf("%s %q", s.Kind, s.Name), stepDetail(e)
			}
		}
		if e.Run != name {
			detail = strings.TrimSpace(detail + " (in " + e.Run + ")")
		}
		rows = append(rows, []string{e.Time.Local().Format(time.DateTime), id, what, detail})
	}
	return Table(w, rows)
}

func entryDetail(e schemas.Entry) string {
	var parts []string
	switch {
	case e.Block != nil:
		parts = append(parts, e.Block.Detail)
	case e.Type == schemas.EventClaimed:
		parts = append(parts, "by "+e.Worker)
	case e.Reason == schemas.ReasonExpired:
		parts = append(parts, "the lease of "+e.Worker+" ran out")
	case e.Type == schemas.EventReleased:
		parts = append(parts, "now "+string(e.To))
	case e.Signal != "":
		parts = append(parts, fmt.Sprintf("%q, before its wait%s", e.Signal, after(", by ", e.Actor)))
	case e.Type == schemas.EventResumed && e.Snapshot != "":
		parts = append(parts, "adopted the sandbox as it was")
	}
	for _, c := range e.Conditions {
		parts = append(parts, fmt.Sprintf("%s %q %s", c.Kind, c.Name, map[bool]string{true: "holds", false: "failed"}[c.OK]))
	}
	if len(e.Waived) > 0 {
		parts = append(parts, "waived "+commandLine(e.Waived))
	}
	return strings.Join(parts, "; ")
}

func stepDetail(e schemas.Entry) string {
	s := e.Step
	text := strings.ReplaceAll(string(s.State), "_", " ")
	switch {
	case s.Kind == schemas.StepCheck || s.Kind == schemas.StepGoal:
		return "declared " + s.Input
	case s.State == schemas.StepRunning:
		text = "began " + value(schemas.Value(s.Input))
	case s.State == schemas.StepDue:
		text = fmt.Sprintf("attempt %d is due", s.Attempt)
	case s.Failure != nil && !s.State.Ended():
		text = fmt.Sprintf("attempt %d failed: %s; next at %s", s.Attempt-1, protocol.Cut(s.Failure.Message, shownValue), stamp(s.Until))
	case s.Failure != nil:
		text += ": " + protocol.Cut(s.Failure.Message, shownValue)
	case !s.Until.IsZero():
		text += " until " + stamp(s.Until)
	case s.ResultPieces > 0:
		text += ", with a large result"
	default:
		text += after(": ", result(s))
	}
	if e.Type == schemas.EventSettled || e.Type == schemas.EventSignalled {
		text += fmt.Sprintf(" (%s%s)", e.Type, after(" by ", e.Actor))
	}
	if e.Snapshot != "" {
		text += fmt.Sprintf(" [snapshot %.8s]", e.Snapshot)
	}
	return text
}

func result(s *schemas.Step) string {
	var out schemas.Output
	if s.Kind != schemas.StepExec || json.Unmarshal(s.Result, &out) != nil || out.ID == "" {
		return value(s.Result)
	} else if out.ExitCode == nil {
		return "process " + out.ID
	}
	return fmt.Sprintf("exit %d%s", *out.ExitCode, after(", ", protocol.Cut(strings.TrimSpace(out.Stdout+out.Stderr), shownValue)))
}

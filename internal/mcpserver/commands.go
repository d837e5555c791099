package mcpserver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/sandstate/sandstate/client"
	"github.com/sandstate/sandstate/schemas"
)

const (
	// defaultWait is below the minute after which many clients give a call up.
	defaultWait = 45
	maxWait     = 3600
)

type process struct{ sandbox, id string }

type execInput struct {
	target
	Command    string            `json:"command" jsonschema:"a line for sh -c"`
	Cwd        string            `json:"cwd,omitempty"`
	Env        map[string]string `json:"env,omitempty"`
	Stdin      string            `json:"stdin,omitempty"`
	Wait       float64           `json:"wait_seconds,omitempty" jsonschema:"how long to wait for its end; default 45"`
	Background bool              `json:"background,omitempty" jsonschema:"return at once, as for a server"`
}

type processInput struct {
	target
	ID string `json:"id" jsonschema:"the process, as exec has named it"`
}

type outputInput struct {
	processInput
	Wait float64 `json:"wait_seconds,omitempty" jsonschema:"how long to wait for its end; default not at all"`
}

type killInput struct {
	processInput
	Signal string `json:"signal,omitempty" jsonschema:"default TERM"`
}

type listInput struct {
	target
	paged
}

func (s *server) addCommandTools() {
	add(s, "exec", destroys, "Run a shell command, and get its exit status and output. Long output loses its middle. "+
		"A command that outlasts the wait goes on, and process_output follows it.", s.exec)
	add(s, "process_output", reads, "Get what a process has written since it was last read, and whether it has ended.",
		func(ctx context.Context, in outputInput) (string, error) {
			return s.follow(ctx, in.target, s.sandbox(in.target).Process(strings.TrimSpace(in.ID)), in.Wait)
		})
	add(s, "kill_process", destroys, "Send a signal to a process and its children.", func(ctx context.Context, in killInput) (string, error) {
		p, err := s.sandbox(in.target).Process(strings.TrimSpace(in.ID)).Kill(ctx, in.Signal)
		return said(err, "signalled %s", p.ID)
	})
	add(s, "list_processes", reads, "List the running processes that exec started.", func(ctx context.Context, in listInput) (string, error) {
		return lines(each(s.sandbox(in.target).Processes(ctx, schemas.PSRequest{})), in.Skip, s.room(), func(p schemas.Process) string {
			return p.ID + "\t" + oneLine(strings.Join(p.Argv, " "))
		})
	})
}

// said is the result of a tool that has one thing to say.
func said(err error, format string, args ...any) (string, error) {
	if err != nil {
		return "", err
	}
	return fmt.Sprintf(format, args...), nil
}

func (s *server) exec(ctx context.Context, in execInput) (string, error) {
	p, err := s.sandbox(in.target).Start(ctx, schemas.ExecRequest{
		Argv: []string{"sh", "-c", in.Command}, Cwd: in.Cwd, Env: in.Env, Stdin: in.Stdin, Detach: in.Background,
	})
	if err != nil {
		return "", err
	}
	s.cursors.Remove(process{s.name(in.target), p.ID()})
	if in.Background {
		return "started process " + p.ID(), nil
	}
	return s.follow(ctx, in.target, p, cmp.Or(in.Wait, defaultWait))
}

func (s *server) follow(ctx context.Context, t target, p *client.Process, seconds float64) (string, error) {
	key := process{s.name(t), p.ID()}
	cursor, _ := s.cursors.Get(key)
	stdout, stderr := &ends{limit: s.room()}, &ends{limit: s.room()}
	streams := client.Streams{Stdout: stdout, Stderr: stderr}

	waiting, cancel := context.WithTimeout(ctx, time.Duration(min(max(seconds, 0), maxWait)*float64(time.Second)))
	defer cancel()
	out, err := p.Follow(waiting, cursor, streams)
	if errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil {
		skipped := out.StdoutSkipped + out.StderrSkipped
		out, err = p.Logs(ctx, out.Cursor, streams)
		out.StdoutSkipped += skipped
	}
	if undone, ok := errors.AsType[*schemas.Error](err); ok && undone.Cursor != nil {
		out.Cursor = *undone.Cursor
	}
	if ctx.Err() == nil { // otherwise the model never sees this
		s.cursors.Add(key, out.Cursor)
	}
	return s.describe(out, stdout, stderr, err != nil), err
}

func (s *server) describe(out schemas.Output, stdout, stderr *ends, failed bool) string {
	var text strings.Builder
	switch {
	case failed:
	case out.ExitCode != nil:
		fmt.Fprintf(&text, "exit status %d\n", *out.ExitCode)
	default:
		fmt.Fprintf(&text, "process %s is still running\n", out.ID)
	}
	if out.Recovered {
		text.WriteString("[it was picked up from a snapshot after a failure, so some of its work may have run twice]\n")
	}
	if skipped := out.StdoutSkipped + out.StderrSkipped; skipped > 0 {
		fmt.Fprintf(&text, "[%d earlier bytes are no longer kept]\n", skipped)
	}
	// Each stream has half the room, and what the other leaves.
	room := int64(s.room())
	forStderr := int(min(stderr.total, max(room/2, room-stdout.total)))
	section(&text, "stdout", stdout.text(s.room()-forStderr))
	section(&text, "stderr", stderr.text(forStderr))
	return text.String()
}

func section(to *strings.Builder, name, text string) {
	if text != "" {
		fmt.Fprintf(to, "%s:\n%s\n", name, strings.TrimSuffix(text, "\n"))
	}
}

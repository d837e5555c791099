package proc

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/sandstate/sandstate/internal/guestproto"
)

// inputBudget bounds the Spec.Input that all processes together have not read.
const inputBudget = 8 << 20

// Start starts spec unless its ID is known. A command that cannot be executed
// becomes a process that has exited as it would in a shell.
func (t *Table) Start(spec guestproto.Spec) error {
	unprintable := func(r rune) bool { return !unicode.IsGraphic(r) || r == utf8.RuneError }
	if spec.ID == "" || len(spec.ID) > guestproto.MaxID || strings.ContainsFunc(spec.ID, unprintable) {
		return guestproto.Errorf(guestproto.CodeInvalid, "a process id must be 1 to %d bytes of printable text", guestproto.MaxID)
	}
	cmd, failure := t.resolve(spec)

	t.spawning.Lock()
	defer t.spawning.Unlock()
	t.mu.Lock()
	known, err := t.byID[spec.ID] != nil, t.checkCapacity(spec)
	t.mu.Unlock()
	if known {
		return nil
	}
	if err != nil {
		return err
	}
	p := &process{
		Process: guestproto.Process{ID: spec.ID},
		stdout:  &stream{pool: &t.output, lossless: spec.Lossless},
		stderr:  &stream{pool: &t.output, lossless: spec.Lossless},
		done:    make(chan struct{}),
	}
	var pipes [3]*os.File
	if failure == nil {
		p.PID, pipes, failure = cmd.spawn()
	}

	t.mu.Lock()
	defer t.mu.Unlock()
	t.byID[p.ID], t.order = p, append(t.order, p)
	if failure != nil {
		if p.ExitCode = 126; isNotFound(failure) {
			p.ExitCode = 127
		}
		p.stderr.append(fmt.Appendf(nil, "sandstate: %v\n", failure))
		t.finish(p)
		return nil
	}
	t.running[p.PID] = p
	p.stdin, p.stdout.pipe, p.stderr.pipe = &input{pipe: pipes[0], turn: make(chan struct{}, 1)}, pipes[1], pipes[2]
	t.feed(p.stdin, spec.Input, spec.OpenStdin)
	go t.pump(p, p.stdout)
	go t.pump(p, p.stderr)
	if spec.Timeout > 0 {
		p.timeout = time.AfterFunc(spec.Timeout, func() { t.expire(p) })
	}
	return nil
}

func (t *Table) checkCapacity(spec guestproto.Spec) error {
	if len(t.running) >= guestproto.MaxRunning {
		return guestproto.Errorf(guestproto.CodeNoCapacity, "%d commands are already running: end one first", len(t.running))
	}
	if t.input+len(spec.Input) > inputBudget {
		return guestproto.Errorf(guestproto.CodeNoCapacity, "running commands have left %d bytes of input unread: end one first", t.input)
	}
	return nil
}

func (t *Table) expire(p *process) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !p.Exited {
		p.TimedOut = true
		p.signal(syscall.SIGKILL)
	}
}

// spawn starts the command in a session of its own, and returns the agent's
// ends of its stdin, stdout and stderr.
func (c command) spawn() (pid int, ours [3]*os.File, err error) {
	defer func() {
		if err != nil {
			for _, f := range ours {
				_ = f.Close()
			}
		}
	}()
	theirs := make([]uintptr, len(ours))
	for i := range ours {
		var fds [2]int
		if err := syscall.Pipe2(fds[:], syscall.O_CLOEXEC); err != nil {
			return 0, ours, fmt.Errorf("make a pipe: %w", err)
		}
		our, their := fds[0], fds[1]
		if i == 0 {
			our, their = their, our
		}
		defer func() { _ = syscall.Close(their) }()
		err := syscall.SetNonblock(our, true)
		ours[i], theirs[i] = os.NewFile(uintptr(our), "pipe"), uintptr(their)
		if err != nil {
			return 0, ours, fmt.Errorf("make a pipe: %w", err)
		}
	}
	pid, err = syscall.ForkExec(c.path, c.argv, &syscall.ProcAttr{
		Dir: c.dir, Env: c.env, Files: theirs, Sys: &syscall.SysProcAttr{Setsid: true},
	})
	if errors.Is(err, syscall.ENOENT) {
		return 0, ours, guestproto.Errorf(guestproto.CodeNotFound, "cannot run %.200q: its interpreter does not exist", c.path)
	}
	if err != nil {
		return 0, ours, fmt.Errorf("cannot run %.200q: %w", c.path, err)
	}
	return pid, ours, nil
}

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
		stdout:  &stream{pool: &t.output, lossless: spec.Lossless, window: guestproto.Retained},
		stderr:  &stream{pool: &t.output, lossless: spec.Lossless, window: guestproto.Retained},
		done:    make(chan struct{}),
	}
	var w wiring
	if failure == nil {
		p.PID, w, failure = cmd.spawn(t.launcher.Load())
	}

	t.mu.Lock()
	defer t.mu.Unlock()
	t.byID[p.ID], t.order = p, append(t.order, p)
	if failure != nil {
		p.ExitCode = exitCode(failure)
		p.stderr.append(fmt.Appendf(nil, "sandstate: %v\n", failure))
		t.finish(p)
		return nil
	}
	t.running[p.PID] = p
	p.stdin = &input{pipe: w.ours[0], terminal: w.terminal, turn: make(chan struct{}, 1)}
	p.terminal, p.stdout.pipe, p.stderr.pipe = w.terminal, w.ours[1], w.ours[2]
	t.feed(p.stdin, spec.Input, spec.OpenStdin)
	go t.pump(p, p.stdout)
	if p.terminal == nil {
		go t.pump(p, p.stderr)
	} else if spec.Lossless {
		t.attend(p, 0)
	}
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

// wiring is what joins a process to the agent.
type wiring struct {
	// ours are the agent's ends of stdin, stdout and stderr.
	ours     [3]*os.File
	theirs   []uintptr
	terminal *terminal // nil for pipes
}

// handOver closes the ends that the process has taken.
func (w wiring) handOver() {
	if w.terminal == nil {
		for _, fd := range w.theirs {
			_ = syscall.Close(int(fd))
		}
	}
}

func (w wiring) close() {
	w.handOver()
	for _, f := range w.ours {
		_ = f.Close()
	}
	if w.terminal != nil {
		w.terminal.close()
	}
}

// openPipes makes three pipes that belong to who.
func openPipes(who account) (w wiring, err error) {
	for i := range w.ours {
		var fds [2]int
		if err = syscall.Pipe2(fds[:], syscall.O_CLOEXEC); err == nil {
			our, their := fds[0], fds[1]
			if i == 0 {
				our, their = their, our
			}
			err = errors.Join(syscall.SetNonblock(our, true), who.own(their))
			w.ours[i], w.theirs = os.NewFile(uintptr(our), "pipe"), append(w.theirs, uintptr(their))
		}
		if err != nil {
			w.close()
			return w, fmt.Errorf("make a pipe: %w", err)
		}
	}
	return w, nil
}

// spawn starts the command in a session of its own.
func (c command) spawn(launcher bool) (pid int, w wiring, err error) {
	if c.terminal != nil {
		w, err = openTerminal(*c.terminal, c.account)
	} else {
		w, err = openPipes(c.account)
	}
	if err != nil {
		return 0, w, err
	}
	if pid, err = c.forkExec(w, launcher); err != nil {
		w.close()
		return 0, w, c.explain(err)
	}
	w.handOver()
	return pid, w, nil
}

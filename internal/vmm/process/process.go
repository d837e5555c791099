// Package process runs a VMM as a child that cannot outlive this process. It
// is the part of a vmm.Machine that is the same for every hypervisor.
package process

import (
	"cmp"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

var errGuestEnded = errors.New("the guest powered off, rebooted or panicked")

// Process is a running VMM.
type Process struct {
	pid             int
	console, stderr tail
	cause           atomic.Pointer[error]
	turn            chan struct{} // held by the operation in progress
	done            chan struct{}
	err             error // set before done is closed

	mu     sync.Mutex
	exited bool // from now on pid may become another's
}

// Options are what differs between VMMs. All may be left out.
type Options struct {
	// Name is what Err calls the VMM. The default is the program's name.
	Name string
	// LastWords on the console end the VMM, as if the guest had powered off.
	LastWords string
	// Exited is called once the process has gone, before Done is closed. It is
	// given the result of [exec.Cmd.Wait], and returns the one to report.
	Exited func(error) error
}

// Start starts cmd, whose standard output is taken to be the guest's console.
// The child has its own process group, so a terminal's Ctrl-C does not reach
// it, and every signal from here goes to that whole group.
//
// A child that changes its user must keep its standard input open, and cmd must
// not set one: see lifeline.
func Start(cmd *exec.Cmd, opts Options) (*Process, error) {
	p := &Process{turn: make(chan struct{}, 1), done: make(chan struct{})}
	cmd.Stdout, cmd.Stderr = &p.console, &p.stderr
	if opts.LastWords != "" {
		p.console.watch(opts.LastWords, func() { p.Abort(errGuestEnded) })
	}
	cmd.SysProcAttr = cmp.Or(cmd.SysProcAttr, new(syscall.SysProcAttr))
	cmd.SysProcAttr.Setpgid, cmd.SysProcAttr.Pdeathsig = true, syscall.SIGKILL
	cmd.WaitDelay = time.Second
	line, err := newLifeline()
	if err != nil {
		return nil, err
	}
	if cmd.Stdin == nil {
		cmd.Stdin = line.theirs
	}
	started := make(chan error)
	go func() {
		// Pdeathsig fires when the thread that forked exits, so that thread is
		// kept from other goroutines until the child is gone.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		defer line.cut()
		err := p.start(cmd)
		if err == nil {
			if err := line.tie(p.pid); err != nil {
				p.Abort(err)
			}
		}
		started <- err
		if err == nil {
			p.wait(cmd, opts)
		}
	}()
	if err := <-started; err != nil {
		return nil, err
	}
	return p, nil
}

func (p *Process) start(cmd *exec.Cmd) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if err := cmd.Start(); err != nil {
		return err
	}
	p.pid = cmd.Process.Pid
	return nil
}

// wait reaps the child only once no signal can be on its way to that pid.
func (p *Process) wait(cmd *exec.Cmd, opts Options) {
	for errors.Is(unix.Waitid(unix.P_PID, p.pid, new(unix.Siginfo), unix.WEXITED|unix.WNOWAIT, nil), unix.EINTR) {
	}
	p.mu.Lock()
	p.exited = true
	p.mu.Unlock()
	exit := cmd.Wait()
	if opts.Exited != nil {
		exit = opts.Exited(exit)
	}
	p.err = p.explain(cmp.Or(opts.Name, filepath.Base(cmd.Path)), exit)
	close(p.done)
}

func (p *Process) explain(name string, exit error) error {
	if cause := p.cause.Load(); cause != nil && exit != nil {
		exit = *cause
	}
	exit = cmp.Or(exit, errGuestEnded)
	var output strings.Builder
	if lines := p.stderr.lastLines(5); lines != "" {
		output.WriteString("\n" + lines)
	}
	if lines := p.console.lastLines(15); lines != "" {
		output.WriteString("\nconsole:\n" + lines)
	}
	return fmt.Errorf("%s ended: %w%s", name, exit, output.String())
}

// Suspend stops the process by signal.
func (p *Process) Suspend() { p.signal(syscall.SIGSTOP) }

// Continue undoes Suspend.
func (p *Process) Continue() { p.signal(syscall.SIGCONT) }

// Kill ends the process without waiting for it.
func (p *Process) Kill() { p.signal(syscall.SIGKILL) }

// Abort is Kill with a reason for Err to give. The first reason stands.
func (p *Process) Abort(cause error) {
	p.cause.CompareAndSwap(nil, &cause)
	p.Kill()
}

func (p *Process) signal(sig syscall.Signal) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.exited {
		_ = syscall.Kill(-p.pid, sig) // fails only for a process that has exited, which Done reports
	}
}

// Pid returns the id of the process and of its group.
func (p *Process) Pid() int { return p.pid }

// Done is closed once the process has exited.
func (p *Process) Done() <-chan struct{} { return p.done }

// Err is nil until Done is closed. Then it says why the process ended, and
// quotes its last output.
func (p *Process) Err() error {
	select {
	case <-p.done:
		return p.err
	default:
		return nil
	}
}

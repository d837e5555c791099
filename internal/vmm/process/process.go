// Package process runs a VMM as a child that cannot outlive this process. It
// is the part of a vmm.Machine that is the same for every hypervisor.
package process

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync/atomic"
	"syscall"
	"time"
)

// Process is a running VMM.
type Process struct {
	child           *os.Process
	console, stderr tail
	cause           atomic.Pointer[error]
	done            chan struct{}
	err             error // set before done is closed
}

// Start starts cmd, whose standard output is taken to be the guest's console.
// The child has its own process group, so a terminal's Ctrl-C does not reach it.
func Start(cmd *exec.Cmd) (*Process, error) {
	p := &Process{done: make(chan struct{})}
	cmd.Stdout, cmd.Stderr = &p.console, &p.stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	cmd.WaitDelay = time.Second
	started := make(chan error)
	go func() {
		// Pdeathsig fires when the thread that forked exits, so that thread is
		// kept from other goroutines until the child is gone.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := cmd.Start()
		p.child = cmd.Process
		started <- err
		if err == nil {
			p.err = p.explain(filepath.Base(cmd.Path), cmd.Wait())
			close(p.done)
		}
	}()
	if err := <-started; err != nil {
		return nil, err
	}
	return p, nil
}

func (p *Process) explain(name string, exit error) error {
	if cause := p.cause.Load(); cause != nil && exit != nil {
		exit = *cause
	}
	exit = cmp.Or(exit, errors.New("the guest powered off, rebooted or panicked"))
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

// signal can fail only when the process has exited, which Done reports.
func (p *Process) signal(sig syscall.Signal) { _ = p.child.Signal(sig) }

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

// Package proc runs a guest's commands and keeps their output.
//
// Processes belong to the [Table], not to a call or a session, so they outlive
// both. The table reaps its children itself, because PID 1 must also reap
// orphans, and two waiters would take each other's statuses.
package proc

import (
	"context"
	"os"
	"os/signal"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/sandstate/sandstate/internal/guest/etc"
	"github.com/sandstate/sandstate/internal/guestproto"
)

// Table holds the processes. Its methods are safe for concurrent use, and fail
// with a *[guestproto.Error] or their context's error.
type Table struct {
	home     string
	etc      etc.Root
	gone     time.Duration // after which a terminal's reader has left
	children chan os.Signal
	launcher atomic.Bool

	// spawning is held from a fork until its pid is in running, and keeps the
	// reaper away meanwhile. It is taken before mu.
	spawning sync.Mutex

	mu      sync.Mutex
	epoch   uint64
	env     map[string]string
	image   guestproto.ImageConfig
	byID    map[string]*process
	order   []*process       // byID, oldest first
	exited  []*process       // of order, by time of exit
	running map[int]*process // by pid, forgotten ones included
	input   int              // bytes of Spec.Input that no pipe has taken yet
	output  pool
	room    sync.Cond // a lossless stream may be able to take more
	scratch []byte    // for reading pipes
}

// process is guarded by Table.mu, except for stdin.
type process struct {
	guestproto.Process
	stdin          *input    // nil if the program could not be executed
	terminal       *terminal // nil for pipes
	stdout, stderr *stream
	marks          guestproto.Marks
	signalled      []string // the latest operations
	timeout        *time.Timer
	done           chan struct{} // closed on exit
	changed        chan struct{} // if not nil, closed on new output
}

// NewTable returns an empty table whose commands start in home.
func NewTable(home string) *Table {
	t := &Table{
		home:     home,
		gone:     gone,
		children: make(chan os.Signal, 1),
		byID:     map[string]*process{},
		running:  map[int]*process{},
		scratch:  make([]byte, 64<<10),
	}
	t.room.L = &t.mu
	signal.Notify(t.children, syscall.SIGCHLD)
	go func() {
		for range t.children {
			t.reap()
		}
	}()
	return t
}

// Close kills the running processes and waits for them. No call may follow.
func (t *Table) Close() {
	t.mu.Lock()
	var dying []*process
	for _, p := range t.running {
		dying = append(dying, p)
		p.signal(syscall.SIGKILL)
	}
	t.mu.Unlock()
	for _, p := range dying {
		<-p.done
	}
	signal.Stop(t.children)
	close(t.children)
}

// Init sets the epoch and the default environment of later commands.
func (t *Table) Init(epoch uint64, env map[string]string) error {
	if err := checkEnv(env); err != nil {
		return err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.epoch, t.env = epoch, env
	return nil
}

// SetImage sets the defaults that lie below the environment given to Init.
func (t *Table) SetImage(config guestproto.ImageConfig) error {
	if err := checkEnv(config.Env); err != nil {
		return err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.image = config
	return nil
}

// List returns every known process, oldest first.
func (t *Table) List() []guestproto.Process {
	t.mu.Lock()
	defer t.mu.Unlock()
	list := make([]guestproto.Process, len(t.order))
	for i, p := range t.order {
		list[i] = p.Process
	}
	return list
}

// Wait blocks until the process has exited.
func (t *Table) Wait(ctx context.Context, id string) (guestproto.Process, error) {
	t.mu.Lock()
	p, err := t.find(id)
	t.mu.Unlock()
	if err != nil {
		return guestproto.Process{}, err
	}
	select {
	case <-p.done:
		return p.Process, nil
	case <-ctx.Done():
		return guestproto.Process{}, ctx.Err()
	}
}

// Forget frees a process, if it is known, and kills its session if it still runs.
func (t *Table) Forget(id string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if p := t.byID[id]; p != nil {
		t.forget(p)
	}
}

func (t *Table) forget(p *process) {
	p.signal(syscall.SIGKILL)
	delete(t.byID, p.ID)
	same := func(q *process) bool { return q == p }
	t.order, t.exited = slices.DeleteFunc(t.order, same), slices.DeleteFunc(t.exited, same)
	p.stdout.free()
	p.stderr.free()
	t.room.Broadcast()
}

func (t *Table) find(id string) (*process, error) {
	if p := t.byID[id]; p != nil {
		return p, nil
	}
	return nil, guestproto.Errorf(guestproto.CodeNotFound, "there is no process %.64q", id)
}

func (t *Table) reap() {
	t.spawning.Lock()
	defer t.spawning.Unlock()
	t.mu.Lock()
	defer t.mu.Unlock()
	if os.Getpid() == 1 {
		for t.reapOne(-1) {
		}
		return
	}
	// Any other program may have children that are not the table's to reap.
	for pid := range t.running {
		t.reapOne(pid)
	}
}

func (t *Table) reapOne(which int) bool {
	var status syscall.WaitStatus
	pid, err := syscall.Wait4(which, &status, syscall.WNOHANG, nil)
	if err != nil || pid <= 0 {
		return false
	}
	if p := t.running[pid]; p != nil {
		delete(t.running, pid)
		if p.ExitCode = status.ExitStatus(); status.Signaled() {
			p.Signal = int(status.Signal())
			p.ExitCode = 128 + p.Signal
		}
		p.TimedOut = p.TimedOut && status.Signaled()
		p.stdin.close()
		t.drain(p.stdout, p.terminal != nil)
		t.drain(p.stderr, false)
		if p.terminal != nil {
			p.terminal.close()
		}
		t.finish(p)
	}
	return true
}

// finish publishes an exit whose status and output are in place.
func (t *Table) finish(p *process) {
	p.Exited = true
	if p.timeout != nil {
		p.timeout.Stop()
	}
	close(p.done)
	t.room.Broadcast()
	if t.byID[p.ID] != p {
		return
	}
	if t.exited = append(t.exited, p); len(t.exited) > guestproto.MaxExited {
		t.forget(t.exited[0])
	}
	for t.output.kept > outputCeiling {
		i := slices.IndexFunc(t.exited, func(q *process) bool { return q.stdout.unread()+q.stderr.unread() > 0 })
		if i < 0 {
			break
		}
		t.forget(t.exited[i])
	}
}

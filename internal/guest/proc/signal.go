package proc

import (
	"bytes"
	"fmt"
	"os"
	"slices"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandstate/sandstate/internal/guestproto"
)

// maxSignalled is how many named signals a process remembers.
const maxSignalled = 128

// Signal signals the process's session, unless the process has exited.
func (t *Table) Signal(req guestproto.SignalRequest) error {
	if req.Signal < 0 || req.Signal > guestproto.MaxSignal {
		return guestproto.Errorf(guestproto.CodeInvalid, "there is no signal %d", req.Signal)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	p, err := t.find(req.ID)
	if err != nil || slices.Contains(p.signalled, req.Operation) {
		return err
	}
	if req.Operation != "" {
		p.signalled = append(p.signalled[max(0, len(p.signalled)+1-maxSignalled):], req.Operation)
	}
	sig := syscall.Signal(req.Signal)
	p.signal(sig)
	if p.terminal != nil && !p.Exited && (sig == syscall.SIGTERM || sig == syscall.SIGHUP) {
		members, _ := session(p.PID)
		time.AfterFunc(hangUpAgain, func() {
			t.mu.Lock()
			defer t.mu.Unlock()
			p.hangUp(members)
		})
	}
	return nil
}

// hangUpAgain is when a shell that is still there gets a second HUP. bash sits on one that
// comes as it returns to its prompt, which it does just then, since its job has ended.
const hangUpAgain = time.Second

// fromTerminal are the signals that a terminal sends to its foreground job alone.
var fromTerminal = []syscall.Signal{syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTSTP, syscall.SIGWINCH}

// signal reaches every group of the process's session, since shells and programs
// such as timeout start groups of their own.
//
// The session cannot be a stranger's: its id is a pid that only reap frees, which
// marks the process as exited under the same lock.
func (p *process) signal(sig syscall.Signal) {
	if p.Exited {
		return
	}
	if p.terminal != nil && slices.Contains(fromTerminal, sig) {
		if group := p.terminal.foreground(); group > 1 {
			_ = syscall.Kill(-group, sig)
			return
		}
	}
	if sig == syscall.SIGKILL { // first, so that the leader starts no more groups
		_ = syscall.Kill(-p.PID, sig)
	}
	members, groups := session(p.PID)
	for _, group := range groups {
		_ = syscall.Kill(-group, sig)
		if sig == syscall.SIGTERM || sig == syscall.SIGHUP { // a stopped job would never see them
			_ = syscall.Kill(-group, syscall.SIGCONT)
		}
	}
	// An interactive shell ignores TERM, and ends when its terminal hangs up.
	if p.terminal != nil && sig == syscall.SIGTERM {
		p.hangUp(members)
	}
}

// hangUp signals those of pids that are shells in the process's session.
func (p *process) hangUp(pids []int) {
	for _, pid := range pids {
		if id, err := unix.Getsid(pid); err == nil && id == p.PID && !p.Exited && controlsJobs(pid) {
			_ = syscall.Kill(pid, syscall.SIGHUP)
		}
	}
}

// session lists a session's processes and their groups, the leader's first.
func session(leader int) (members, groups []int) {
	groups = []int{leader}
	dir, err := os.Open("/proc")
	if err != nil {
		return groups, groups
	}
	defer func() { _ = dir.Close() }()
	names, _ := dir.Readdirnames(0)
	seen := map[int]bool{leader: true}
	for _, name := range names {
		pid, err := strconv.Atoi(name)
		if err != nil {
			continue
		}
		if id, err := unix.Getsid(pid); err != nil || id != leader {
			continue
		}
		members = append(members, pid)
		if group, err := unix.Getpgid(pid); err == nil && group > 1 && !seen[group] {
			groups, seen[group] = append(groups, group), true
		}
	}
	return members, groups
}

// controlsJobs knows a shell with job control by the signals that it must ignore.
func controlsJobs(pid int) bool {
	const mask = 1<<(syscall.SIGTSTP-1) | 1<<(syscall.SIGTTOU-1)
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	_, rest, _ := bytes.Cut(status, []byte("\nSigIgn:\t"))
	hex, _, _ := bytes.Cut(rest, []byte("\n"))
	ignored, err := strconv.ParseUint(string(hex), 16, 64)
	return err == nil && ignored&mask == mask
}

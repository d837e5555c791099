package test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// daemon is a process that a test started.
type daemon struct {
	t    testing.TB
	cmd  *exec.Cmd
	log  string
	done chan struct{}
}

// spawn starts a program and waits for it to print ready.
func spawn(t testing.TB, name, ready string, env []string, argv ...string) *daemon {
	t.Helper()
	d := launch(t, name, env, argv...)
	await(t, name+" to be ready", func() bool {
		require.False(t, d.exited(), "%s exited", name)
		return strings.Contains(d.output(), ready)
	})
	return d
}

// launch starts a program, which the end of the test kills.
func launch(t testing.TB, name string, env []string, argv ...string) *daemon {
	t.Helper()
	d := &daemon{t: t, cmd: exec.Command(argv[0], argv[1:]...), log: filepath.Join(t.TempDir(), "log"), done: make(chan struct{})}
	log, err := os.Create(d.log)
	require.NoError(t, err)
	defer log.Close()
	d.cmd.Dir, d.cmd.Env, d.cmd.Stdout, d.cmd.Stderr = "/", append(os.Environ(), env...), log, log
	d.cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	require.NoError(t, d.cmd.Start())
	go func() {
		_ = d.cmd.Wait()
		close(d.done)
	}()
	t.Cleanup(func() {
		d.kill()
		out := d.output()
		panicked := strings.Count(out, "panic") > strings.Count(out, "the guest powered off, rebooted or panicked")
		if strings.Contains(out, "DATA RACE") || panicked && !strings.Contains(out, "Kernel panic") {
			t.Errorf("%s crashed or raced", name)
		}
		if t.Failed() {
			out = regexp.MustCompile(`.*\[INF\].*\n`).ReplaceAllString(out, "")
			t.Logf("the output of %s:\n%s", name, out[max(0, len(out)-12000):])
		}
	})
	return d
}

func (d *daemon) output() string {
	out, _ := os.ReadFile(d.log)
	return string(out)
}

func (d *daemon) exited() bool {
	select {
	case <-d.done:
		return true
	default:
		return false
	}
}

func (d *daemon) signal(sig syscall.Signal) { require.NoError(d.t, d.cmd.Process.Signal(sig)) }

func (d *daemon) kill() {
	_ = d.cmd.Process.Kill()
	d.wait()
}

// wait returns the exit status.
func (d *daemon) wait() int {
	await(d.t, "a daemon to exit", d.exited)
	return d.cmd.ProcessState.ExitCode()
}

// vmms lists the daemon's live VMM processes.
func (d *daemon) vmms() (pids []int) {
	stats, _ := filepath.Glob("/proc/[0-9]*/stat")
	for _, path := range stats {
		pid, _ := strconv.Atoi(filepath.Base(filepath.Dir(path)))
		name, state, parent := inspect(pid)
		if name == "firecracker" && parent != d.cmd.Process.Pid {
			_, _, parent = inspect(parent) // a jailed one is a grandchild
		}
		if parent == d.cmd.Process.Pid && (strings.HasPrefix(name, "qemu") || name == "firecracker") && state != "Z" {
			pids = append(pids, pid)
		}
	}
	return pids
}

// inspect gives a process that is gone the state of a zombie.
func inspect(pid int) (name, state string, parent int) {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	from, to := strings.IndexByte(string(stat), '('), strings.LastIndexByte(string(stat), ')')
	if err != nil || to < 0 {
		return "", "Z", 0
	}
	fields := strings.Fields(string(stat[to+1:]))
	parent, _ = strconv.Atoi(fields[1])
	return string(stat[from+1 : to]), fields[0], parent
}

func inState(pid int, want string) func() bool {
	return func() bool {
		_, state, _ := inspect(pid)
		return state == want
	}
}

// await polls a condition, on the test's own goroutine.
func await(t testing.TB, what string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !condition(); time.Sleep(25 * time.Millisecond) {
		require.True(t, time.Now().Before(deadline), "gave up waiting for %s", what)
	}
}

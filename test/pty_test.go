package test

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// seat is the CLI on a terminal, as a person has it.
type seat struct {
	w             *world
	cmd           *exec.Cmd
	master, slave *os.File
	cooked        unix.Termios

	mu     sync.Mutex
	unread []byte
}

func (w *world) sitDown(args ...string) *seat {
	w.t.Helper()
	s := &seat{w: w, cmd: exec.CommandContext(w.ctx, cli, args...)}
	master, err := unix.Open("/dev/ptmx", unix.O_RDWR|unix.O_NOCTTY|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	require.NoError(w.t, err)
	require.NoError(w.t, unix.IoctlSetPointerInt(master, unix.TIOCSPTLCK, 0))
	n, err := unix.IoctlGetUint32(master, unix.TIOCGPTN)
	require.NoError(w.t, err)
	s.master = os.NewFile(uintptr(master), "terminal")
	s.slave, err = os.OpenFile(fmt.Sprint("/dev/pts/", n), os.O_RDWR|unix.O_NOCTTY, 0)
	require.NoError(w.t, err)
	s.resize(30, 100)
	s.cooked = s.modes()
	s.cmd.Dir, s.cmd.Env = "/", slices.Concat(os.Environ(), []string{"NATS_URL=" + w.url, "SANDSTATE_NAMESPACE="}, w.env)
	s.cmd.Stdin, s.cmd.Stdout, s.cmd.Stderr = s.slave, s.slave, s.slave
	s.cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Setctty: true}
	require.NoError(w.t, s.cmd.Start())
	w.t.Cleanup(func() { _, _, _, _ = s.cmd.Process.Kill(), s.cmd.Wait(), s.slave.Close(), s.master.Close() })
	go func() {
		buf := make([]byte, 64<<10)
		for err := error(nil); err == nil; {
			var n int
			n, err = s.master.Read(buf)
			s.mu.Lock()
			s.unread = append(s.unread, buf[:n]...)
			s.mu.Unlock()
		}
	}()
	return s
}

func (s *seat) modes() unix.Termios {
	modes, err := unix.IoctlGetTermios(int(s.slave.Fd()), unix.TCGETS)
	require.NoError(s.w.t, err)
	return *modes
}

func (s *seat) resize(rows, cols uint16) {
	require.NoError(s.w.t, unix.IoctlSetWinsize(int(s.slave.Fd()), unix.TIOCSWINSZ, &unix.Winsize{Row: rows, Col: cols}))
}

// press types keys.
func (s *seat) press(keys string) *seat {
	_, err := s.master.WriteString(keys)
	require.NoError(s.w.t, err)
	return s
}

// raw waits until the CLI passes every key on.
func (s *seat) raw() *seat {
	s.w.t.Helper()
	await(s.w.t, "raw mode", func() bool { return s.modes().Lflag&unix.ICANON == 0 })
	return s
}

// see waits for a match on the screen, moves past it, and returns its last group.
func (s *seat) see(pattern string) string {
	s.w.t.Helper()
	re := regexp.MustCompile(pattern)
	for deadline := time.Now().Add(patience); ; time.Sleep(time.Millisecond) {
		s.mu.Lock()
		shown := s.unread
		at := re.FindSubmatchIndex(shown)
		if at != nil {
			s.unread = shown[at[1]:]
		}
		s.mu.Unlock()
		if at != nil {
			return string(shown[at[len(at)-2]:at[len(at)-1]])
		} else if time.Now().After(deadline) {
			s.w.t.Fatalf("no %q on the screen, which ends in %q", pattern, bytes.Clone(shown[max(0, len(shown)-2000):]))
		}
	}
}

// leaves requires that the CLI exits with status, and the terminal as it found it.
func (s *seat) leaves(status int) {
	s.w.t.Helper()
	_ = s.cmd.Wait()
	s.mu.Lock()
	defer s.mu.Unlock()
	require.Equal(s.w.t, status, s.cmd.ProcessState.ExitCode(), "%q", s.unread)
	require.Equal(s.w.t, s.cooked, s.modes())
}

package guest_test

import (
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/internal/guestproto"
	"github.com/sandstate/sandstate/schemas"
)

func onTerminal(spec guestproto.Spec) guestproto.Spec {
	spec.Terminal = &guestproto.TerminalSize{Rows: 24, Cols: 80}
	return spec
}

// console is a process on a terminal, and how far its output has been seen.
type console struct {
	*box
	id     string
	cursor guestproto.Cursor
	unread string
	typed  int64
}

func (b *box) console(argv ...string) *console {
	spec := onTerminal(sh(""))
	spec.Argv, spec.OpenStdin = argv, true
	return &console{box: b, id: b.start(spec)}
}

func (c *console) press(keys string) *console {
	require.NoError(c.t, c.Stdin(c.ctx, c.id, c.typed, []byte(keys), false))
	c.typed += int64(len(keys))
	return c
}

// see reads past a match, and returns its last group.
func (c *console) see(pattern string) string {
	c.t.Helper()
	for re := regexp.MustCompile(pattern); ; {
		if at := re.FindStringSubmatchIndex(c.unread); at != nil {
			found := c.unread[at[len(at)-2]:at[len(at)-1]]
			c.unread = c.unread[at[1]:]
			return found
		}
		out := c.output(c.id, c.cursor)
		require.NotEmpty(c.t, out.Stdout, "no %q in %q", pattern, c.unread)
		c.unread, c.cursor = c.unread+string(out.Stdout), out.Next
	}
}

func requireGone(t *testing.T, pid string) {
	t.Helper()
	require.Eventually(t, func() bool {
		stat, err := os.ReadFile("/proc/" + pid + "/stat")
		return err != nil || strings.Contains(string(stat), ") Z ")
	}, time.Minute, 5*time.Millisecond)
}

func TestTerminalIsTheControllingOne(t *testing.T) {
	b := newBox(t)
	r := b.run(onTerminal(sh("echo $TERM; stty size >&2; exec >/dev/null 2>&1 </dev/null; sleep 0.1; echo still >/dev/tty")))
	require.Equal(t, "xterm-256color\r\n24 80\r\nstill\r\n", string(r.Stdout))
	require.Empty(t, r.Stderr)
}

func TestTerminalKeepsItsLastBytesAndNoDescriptor(t *testing.T) {
	b := newBox(t)
	open := func() int {
		fds, err := os.ReadDir("/proc/self/fd")
		require.NoError(t, err)
		return len(fds)
	}
	before := open()
	for i := range 60 {
		size := 1 + i*i*37
		require.Len(t, b.run(onTerminal(sh(fmt.Sprintf("exec head -c %d /dev/zero", size)))).Stdout, size)
	}
	require.Eventually(t, func() bool { return open() <= before }, time.Minute, 5*time.Millisecond)
}

func TestEndOfInputReachesEveryReaderOfATerminal(t *testing.T) {
	b := newBox(t)
	spec := onTerminal(sh("wc -c; cat; echo end"))
	spec.Input = []byte("line\nno newline")
	require.Equal(t, "line\r\nno newline15\r\nend\r\n", string(b.run(spec).Stdout))
}

func TestResizeSignalsEvenAtTheSameSize(t *testing.T) {
	c := newBox(t).console("sh", "-c", "trap 'stty size' WINCH; echo ready; while :; do sleep 0.01; done")
	c.see("ready")
	for range 2 {
		require.NoError(t, c.Resize(c.ctx, guestproto.ResizeRequest{ID: c.id, Size: guestproto.TerminalSize{Rows: 50, Cols: 132}}))
		c.see("50 132")
	}
	requireCode(t, schemas.CodeInvalid, c.Resize(c.ctx, guestproto.ResizeRequest{ID: c.id}))
}

func TestSignalsReachAShellsJobs(t *testing.T) {
	for _, argv := range [][]string{{"sh", "-i"}, {"bash", "--norc", "-i"}} {
		if _, err := exec.LookPath(argv[0]); err != nil {
			continue
		}
		for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL} {
			c := newBox(t).console(argv...)
			const job = "sh -c 'echo job=$$.; exec sleep 1000'"
			background := c.press(job + " &\n").see(`job=(\d+)\.`)
			interrupted := c.press(job + "\n").see(`job=(\d+)\.`)
			require.NoError(t, c.Signal(c.ctx, guestproto.SignalRequest{ID: c.id, Signal: int(syscall.SIGINT)}))
			requireGone(t, interrupted)
			pid, _ := strconv.Atoi(background)
			require.NoError(t, syscall.Kill(pid, 0), "an interrupt is for the foreground alone")

			foreground := c.press(job + "\n").see(`job=(\d+)\.`)
			require.NoError(t, c.Signal(c.ctx, guestproto.SignalRequest{ID: c.id, Signal: int(signal)}))
			c.finish(c.id)
			requireGone(t, background)
			requireGone(t, foreground)
		}
	}
}

func TestAShellThatMissesItsHangUpGetsAnother(t *testing.T) {
	for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGHUP} {
		c := newBox(t).console("sh", "-c", "trap '' TERM TSTP TTOU; trap 'trap - HUP; echo missed' HUP; echo ready; while :; do sleep 0.01; done")
		c.see("ready")
		require.NoError(t, c.Signal(c.ctx, guestproto.SignalRequest{ID: c.id, Signal: int(signal)}))
		require.Contains(t, string(c.finish(c.id).Stdout), "missed")
	}
}

func TestTimeoutReachesOtherGroups(t *testing.T) {
	b := newBox(t)
	spec := sh("timeout 1000 sh -c 'echo $$; exec sleep 1000'; :")
	spec.Timeout = time.Second
	r := b.run(spec)
	require.True(t, r.Process.TimedOut)
	if pid := strings.TrimSpace(string(r.Stdout)); pid != "" { // a busy machine may not have got that far
		requireGone(t, pid)
	}
}

func TestEachWriterHasItsOwnOffsets(t *testing.T) {
	b := newBox(t)
	spec := sh("cat")
	spec.OpenStdin = true
	id := b.start(spec)
	feed := func(writer string, offset int64, data string) error {
		return b.Feed(b.ctx, guestproto.StdinRequest{ID: id, Writer: writer, Offset: offset, Data: []byte(data)})
	}
	for range 2 {
		require.NoError(t, feed("one", 0, "ab"))
		require.NoError(t, feed("two", 0, "X"))
		require.NoError(t, feed("one", 1, "bc"))
	}
	require.EqualValues(t, 1, *requireCode(t, schemas.CodeInterrupted, feed("two", 3, "Z")).Offset)
	require.NoError(t, b.Stdin(b.ctx, id, 0, []byte("."), true))
	require.Equal(t, "abXc.", string(b.finish(id).Stdout))
}

package test

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/client"
	"github.com/sandstate/sandstate/schemas"
)

const detachKeys = "\x10\x11"

func TestShellCarriesOnThroughDetachingAndMoving(t *testing.T) {
	w := newWorld(t, 1)
	w.host("a")
	w.host("b")
	b := w.create("web", schemas.CreateRequest{Host: "a"})

	first := w.sitDown("shell", "web").raw()
	first.press("kept=mem''ory; echo $TERM $(stty size) $(tty)\r").see(`xterm-256color 30 100 /dev/pts/\d`)
	first.press("sh -c 'trap \"stty size\" WINCH; echo wait''ing; while :; do sleep 0.1; done'\r").see("waiting")
	first.resize(40, 120)
	first.see("40 120")
	first.press("\x03").see("# ")
	first.press("echo status $?\r").see("status 130")
	first.press("echo last $((6*7))\r" + detachKeys)
	id := first.see(`to come back: sandstate attach web (p\d+)`)
	first.leaves(0)
	require.Regexp(t, id+` +running .*terminal `, w.must("ps", "web"))

	second, third := w.sitDown("attach", "web", id).raw(), w.sitDown("attach", "web", id).raw()
	second.see("(?s)status 130.*last 42")
	third.press("echo $((1+2))rd $(stty size)\r")
	second.see("3rd 30 100")
	require.NoError(t, third.cmd.Process.Signal(syscall.SIGTERM))
	third.leaves(128 + 15)

	w.must("checkpoint", "create", "web")
	b.pause()
	w.must("resume", "web", "--host", "b")
	second.press("echo $kept\r").see("memory")
	b.pause()
	second.press("echo woken $kept\r").see("woken memory")
	second.press("exit 7\r").leaves(7)

	// Once it has ended, attaching shows the end and gives the status.
	late := w.sitDown("attach", "web", id)
	late.see("woken memory")
	late.leaves(7)

	// The default signal ends a shell and its jobs.
	id = strings.TrimSpace(w.must("exec", "web", "-dit", "--", "sh"))
	jobs := w.sitDown("attach", "web", id).raw()
	jobs.press("sleep 1001 & sh -c 'echo ru''ns; exec sleep 1002'\r").see("runs")
	w.must("kill", "web", id)
	jobs.leaves(128 + 1)
	await(t, "the jobs to end", func() bool { return !strings.Contains(b.sh("ps"), "sleep 100") })

	// A process on pipes takes lines, and Ctrl-C leaves it running.
	p := b.detach(schemas.ExecRequest{Argv: []string{"sh", "-c", `while read -r line; do echo "got $line" >&2; done`}, OpenStdin: true})
	piped := w.sitDown("attach", "web", p.ID())
	piped.press("one\r").see("got one")
	piped.press("\x03").leaves(128 + 2)
	w.sitDown("attach", "web", p.ID()).press("two\r").see("(?s)got one.*got two")
	requireCode(t, schemas.CodeInvalid, p.Resize(w.ctx, schemas.TerminalSize{Rows: 1, Cols: 1}))

	w.sitDown("shell", "web", "--env", "SHELL=/bin/absent").raw().press("exit 4\r").leaves(4)
	w.sitDown("exec", "web", "-t", "--", "no-such-program").leaves(125)
	require.Equal(t, "24 80\r\n", w.must("exec", "web", "-t", "--", "sh", "-c", "cat; stty size >&2"))
}

func TestTerminalSaysWhatARecoveryLost(t *testing.T) {
	skipIfShort(t)
	eachSize(t, func(t *testing.T, w *world) {
		a := w.host("a")
		w.create("web", schemas.CreateRequest{})
		w.host("b")
		s := w.sitDown("shell", "web").raw()
		s.press("v=sav''ed; echo $v\r").see("saved")
		w.must("checkpoint", "create", "web")
		const lost = "v=lo''st; echo $v\r"
		s.press(lost).see("lost")
		a.destroy()
		s.see(`went back to a snapshot, which undid the last \d+ bytes of output`)
		s.press("echo now $v\r").see(fmt.Sprintf("undid the last %d bytes of input", len(lost)))
		s.see("now saved")
		s.press("exit 3\r").leaves(3)
	})
}

func TestBashOnATerminal(t *testing.T) {
	skipIfShort(t)
	w := newWorld(t, 1)
	w.host("a")
	b := w.create("web", schemas.CreateRequest{Image: "base"})
	s := w.sitDown("shell", "web", "--user", "nobody").raw()
	s.press("echo $0 $(id -un) $(tput colors)\r").see("/bin/bash nobody 256")
	s.press("sh -c 'echo ru''ns; exec sleep 1000'\r").see("runs")
	s.press("\x1a").see("Stopped")
	s.press("yes\r").see("(y\r\n){100}")
	s.press("\x03").see(`\$ `)
	list, err := b.Processes(w.ctx, schemas.PSRequest{})
	require.NoError(t, err)
	w.must("kill", "web", list[0].ID)
	s.leaves(128 + 1)
	await(t, "the stopped job to end", func() bool { return !strings.Contains(b.sh("ps ax"), "sleep 1000") })

	// The end of input reaches a line editor too.
	out, err := b.Exec(w.ctx, schemas.ExecRequest{Argv: []string{"bash"}, Terminal: &schemas.TerminalSize{}, Stdin: "(exit 5)\n"}, client.Streams{})
	require.NoError(t, err)
	require.Equal(t, 5, *out.ExitCode)
}

func TestUsersAndImageDefaults(t *testing.T) {
	skipIfShort(t)
	w := newWorld(t, 1)
	w.host("a")
	b := w.create("web", schemas.CreateRequest{Env: map[string]string{"B": "sandbox"}, Durability: schemas.DurabilityInterval})
	b.sh(`echo app:x:1000:1000::/home/app:/bin/sh >>/etc/passwd; printf 'app:x:1000:\nstaff:x:50:other,app\n' >>/etc/group
		mkdir -p /home/app /srv/work /etc/sandstate; chmod 700 /root`)
	const who = `echo $(id -u) $(id -G) $USER $HOME $PWD >/dev/stdout`
	for user, want := range map[string]string{
		"app": "1000 1000 50 app /home/app /home/app", "1000:staff": "1000 50 app /home/app /home/app",
		"4321": "4321 4321 4321 / /", "root": "0 0 root /root /root",
	} {
		require.Equal(t, want+"\n", w.must("exec", "web", "--user", user, "--", "sh", "-c", who))
	}
	require.Equal(t, "app\r\n", w.must("exec", "web", "-t", "--user", "app", "--", "sh", "-c", `id -un >"$(tty)"`))

	started := len(b.eventsOf(schemas.EventExecStarted))
	requireCode(t, schemas.CodeNotFound, failure(t, b.request("exec", `{"argv":["id"],"user":"ghost"}`)))
	require.ErrorContains(t, failure(t, b.request("exec", `{"argv":["id"],"user":"app","cwd":"/root"}`)), "permission denied")
	require.Len(t, b.eventsOf(schemas.EventExecStarted), started)

	b.sh(`echo '{"env":{"A":"image","B":"image","LANG":"C"},"cwd":"/srv/work"}' >/etc/sandstate/image.json`)
	b.pause()
	_, err := b.WriteFile(w.ctx, "here", strings.NewReader("found"), 0)
	require.NoError(t, err)
	require.Equal(t, "image sandbox C /srv/work found", b.sh("echo $A $B $LANG $PWD $(cat here)"))
	b.sh("echo '{' >/etc/sandstate/image.json")
	b.pause()
	require.Equal(t, "sandbox /root", b.sh("echo $A $B $PWD"))
}

func TestClientComesBackToAJobOnAnotherHost(t *testing.T) {
	eachSizeIfLong(t, func(t *testing.T, w *world) {
		a := w.host("a")
		b := w.create("web", schemas.CreateRequest{})
		w.host("b")
		const job = "seq 1 20000; echo half >&2; until [ -e go ]; do sleep 0.1; done; seq 20001 40000; echo done >&2; exit 3"
		var want strings.Builder
		for i := range 40000 {
			fmt.Fprintln(&want, i+1)
		}

		leaving, leave := context.WithCancel(w.ctx)
		defer leave()
		before, err := b.Exec(leaving, shell(job), client.Streams{OnPiece: func(piece schemas.Output) error {
			if piece.Stderr != "" {
				leave()
			}
			return nil
		}})
		require.ErrorIs(t, err, context.Canceled)
		b.pause()
		a.destroy()
		w.must("resume", "web", "--host", "b")
		b.sh("touch go")

		later, err := client.New(w.conn)
		require.NoError(t, err)
		p := later.Sandbox("web").Process(before.ID)
		rest, err := p.Follow(w.ctx, before.Cursor, client.Streams{})
		require.NoError(t, err)
		require.Equal(t, 3, *rest.ExitCode)
		require.Equal(t, want.String(), before.Stdout+rest.Stdout)
		require.Equal(t, "half\ndone\n", before.Stderr+rest.Stderr)

		// It can all be read again, from any byte, and that wakes nothing.
		b.pause()
		all, err := p.Logs(w.ctx, schemas.Cursor{}, client.Streams{})
		require.NoError(t, err)
		require.Equal(t, want.String(), all.Stdout)
		require.Equal(t, "40000\ndone\n", w.must("logs", "web", p.ID(), "--offset", fmt.Sprint(want.Len()-6), "--stderr-offset", "5"))
		require.Equal(t, "0000\ndone\n", w.must("logs", "web", p.ID(), "--last", "5b"))
		require.Equal(t, schemas.StatePaused, b.get().State)
	})
}

// BenchmarkKeystroke times keys from a client to their echo.
func BenchmarkKeystroke(b *testing.B) {
	w := newWorld(b, 1)
	w.host("a")
	p := w.create("web", schemas.CreateRequest{}).detach(schemas.ExecRequest{Argv: []string{"cat"}, Terminal: &schemas.TerminalSize{}})
	keys, keyboard := io.Pipe()
	screen, echo := io.Pipe()
	defer func() { _, _ = keyboard.Close(), screen.Close() }()
	go func() { _ = p.Type(w.ctx, keys, nil) }()
	go func() { _, _ = p.Follow(w.ctx, schemas.Cursor{}, client.Streams{Stdout: echo}) }()
	var times []time.Duration
	for key := []byte("x"); b.Loop(); {
		for range 500 {
			began := time.Now()
			_, err := keyboard.Write(key)
			require.NoError(b, err)
			_, err = screen.Read(key)
			require.NoError(b, err)
			times = append(times, time.Since(began))
		}
	}
	slices.Sort(times)
	b.ReportMetric(times[len(times)/2].Seconds()*1000, "median-ms")
	b.ReportMetric(times[len(times)*99/100].Seconds()*1000, "p99-ms")
}

package guest_test

import (
	"bytes"
	"context"
	"os"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/internal/guestproto"
	"github.com/sandstate/sandstate/schemas"
)

func (b *box) put(name, text string, mode os.FileMode) string {
	path := filepath.Join(b.home, name)
	require.NoError(b.t, os.MkdirAll(filepath.Dir(path), 0o755))
	// No fork may hold the file open for writing when it is executed.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	require.NoError(b.t, os.WriteFile(path, []byte(text), mode))
	return path
}

func TestCommandGetsItsEnvironmentFolderAndInput(t *testing.T) {
	b := newBox(t)
	require.NoError(t, b.Init(b.ctx, guestproto.Init{Epoch: 1, Env: map[string]string{"A": "default", "B": "default"}}))
	b.put("sub/bin/tool", "#!/bin/sh\necho $A $B $HOME $PWD; /bin/cat >&2; exit 7", 0o755)
	r := b.run(guestproto.Spec{
		ID: "p", Argv: []string{"tool"}, Cwd: "sub", Input: []byte("in\x00\xff"), Env: map[string]string{"B": "own", "PATH": "/none:bin"},
	})
	require.Equal(t, "default own "+b.home+" "+b.home+"/sub\n", string(r.Stdout))
	require.Equal(t, "in\x00\xff", string(r.Stderr))
	require.Equal(t, 7, r.Process.ExitCode)
}

func TestStartRunsAnIDOnce(t *testing.T) {
	b := newBox(t)
	spec := sh("echo ran >>log; cat log")
	first := b.run(spec)
	b.restore(2)
	require.Equal(t, first.Process, b.run(spec).Process)
	require.Equal(t, "ran\n", string(b.run(sh("cat log")).Stdout))
}

func TestCheckNamesWhatWouldNotStart(t *testing.T) {
	b := newBox(t)
	b.put("plain", "text", 0o644)
	for _, c := range []struct {
		spec guestproto.Spec
		code schemas.Code
		text string
	}{
		{guestproto.Spec{}, schemas.CodeInvalid, "no program"},
		{guestproto.Spec{Argv: []string{"no-such"}}, schemas.CodeNotFound, "no-such"},
		{guestproto.Spec{Argv: []string{"./plain/below"}}, schemas.CodeNotFound, "below"},
		{guestproto.Spec{Argv: []string{"./plain"}}, schemas.CodeInvalid, "not an executable"},
		{guestproto.Spec{Argv: []string{"plain"}, Env: map[string]string{"PATH": b.home}}, schemas.CodeInvalid, "not an executable"},
		{guestproto.Spec{Argv: []string{"/"}}, schemas.CodeInvalid, "not an executable"},
		{guestproto.Spec{Argv: []string{"sh"}, Cwd: "gone"}, schemas.CodeNotFound, "gone"},
		{guestproto.Spec{Argv: []string{"sh"}, Cwd: "plain"}, schemas.CodeInvalid, "not a folder"},
		{guestproto.Spec{Argv: []string{"sh", "\x00"}}, schemas.CodeInvalid, "NUL"},
		{guestproto.Spec{Argv: []string{"sh"}, Env: map[string]string{"A=B": ""}}, schemas.CodeInvalid, `"A"`},
		{guestproto.Spec{Argv: []string{"sh"}, Input: make([]byte, guestproto.MaxPiece+1)}, schemas.CodeTooLarge, "input"},
	} {
		require.Contains(t, requireCode(t, c.code, b.Check(b.ctx, c.spec)).Message, c.text)
	}
	require.NoError(t, b.Check(b.ctx, sh("true")))
	list, err := b.Processes(b.ctx)
	require.NoError(t, err)
	require.Empty(t, list)
}

func TestFailedExecIsAnExit(t *testing.T) {
	b := newBox(t)
	for path, code := range map[string]int{
		b.put("garbage", "\x01\x02", 0o755):       126,
		b.put("script", "#!/no/such/sh\n", 0o755): 127,
		"/no/such/program":                        127,
	} {
		r := b.run(guestproto.Spec{ID: path, Argv: []string{path}, OpenStdin: true})
		require.Equal(t, code, r.Process.ExitCode)
		require.Contains(t, string(r.Stderr), path)
		require.NoError(t, b.Stdin(b.ctx, path, 0, []byte("x"), true))
		require.NoError(t, b.Signal(b.ctx, guestproto.SignalRequest{ID: path, Signal: 0}))
	}
}

func TestSignalTimeoutAndForgetEndTheWholeGroup(t *testing.T) {
	b := newBox(t)
	require.NoError(t, syscall.Mkfifo(b.home+"/held", 0o600))
	// The FIFO reaches its end only once the grandchild has died.
	gone := func(end func(id string)) string {
		reader := b.start(sh("cat held"))
		id := b.start(sh("(echo up >&2; exec sleep 1000) >held & wait"))
		b.output(id, guestproto.Cursor{})
		end(id)
		require.Zero(t, b.finish(reader).Process.ExitCode)
		return id
	}
	id := gone(func(id string) { require.NoError(t, b.Signal(b.ctx, guestproto.SignalRequest{ID: id, Signal: 15})) })
	p := b.finish(id).Process
	require.Equal(t, guestproto.Process{ID: id, PID: p.PID, Exited: true, ExitCode: 143, Signal: 15}, p)
	require.NoError(t, b.Signal(b.ctx, guestproto.SignalRequest{ID: id, Signal: 9}))
	requireCode(t, schemas.CodeInvalid, b.Signal(b.ctx, guestproto.SignalRequest{ID: id, Signal: 65}))

	id = gone(func(id string) { require.NoError(t, b.Forget(b.ctx, id)) })
	_, err := b.Wait(b.ctx, id)
	requireCode(t, schemas.CodeNotFound, err)
	require.NoError(t, b.Forget(b.ctx, id))

	spec := sh("sleep 1000")
	spec.Timeout = 20 * time.Millisecond
	p = b.run(spec).Process
	require.True(t, p.TimedOut)
	require.Equal(t, 137, p.ExitCode)
}

func TestChildHoldingThePipesNeitherDelaysExitNorSuffers(t *testing.T) {
	b := newBox(t)
	spec := sh("mkfifo go done; (read x <go; head -c 9000000 /dev/zero; echo $? >done) & echo parent")
	spec.Lossless = true
	require.Equal(t, "parent\n", string(b.run(spec).Stdout))
	require.Equal(t, "0\n", string(b.run(sh("echo >go; cat done")).Stdout))
	require.Equal(t, "parent\n", string(b.finish(spec.ID).Stdout))
}

func TestStdinTakesEachByteOnce(t *testing.T) {
	b := newBox(t)
	spec := sh("cat")
	spec.Input, spec.OpenStdin = []byte(">"), true
	id := b.start(spec)
	require.NoError(t, b.Stdin(b.ctx, id, 0, []byte("abc"), false))
	require.NoError(t, b.Stdin(b.ctx, id, 0, []byte("ab"), false))
	require.EqualValues(t, 3, *requireCode(t, schemas.CodeInterrupted, b.Stdin(b.ctx, id, 4, []byte("e"), true)).Offset)
	require.NoError(t, b.Stdin(b.ctx, id, 2, []byte("cde"), true))
	require.NoError(t, b.Stdin(b.ctx, id, 5, []byte("late"), false))
	require.Equal(t, ">abcde", string(b.finish(id).Stdout))
	require.NoError(t, b.Stdin(b.ctx, id, 99, []byte("later"), false))
}

func TestBlockedStdinCanBeCancelledAndRepeated(t *testing.T) {
	b := newBox(t)
	require.NoError(t, syscall.Mkfifo(b.home+"/go", 0o600))
	spec := sh("read x <go; cat")
	spec.OpenStdin = true
	id, data := b.start(spec), noise(2<<20)
	err := b.Stdin(b.briefly(), id, 0, data, true)
	requireCode(t, schemas.CodeUnavailable, err)
	require.ErrorIs(t, err, context.DeadlineExceeded)
	b.run(sh("echo >go"))
	require.NoError(t, b.Stdin(b.ctx, id, 0, data, true))
	require.True(t, bytes.Equal(data, b.finish(id).Stdout))
}

func TestProcessesAreBounded(t *testing.T) {
	b := newBox(t)
	for i := range guestproto.MaxExited + 1 {
		b.start(guestproto.Spec{ID: strconv.Itoa(i)})
	}
	for i := range guestproto.MaxRunning {
		b.start(guestproto.Spec{ID: "cat" + strconv.Itoa(i), Argv: []string{"cat"}, OpenStdin: true})
	}
	requireCode(t, schemas.CodeNoCapacity, b.Check(b.ctx, sh("true")))
	requireCode(t, schemas.CodeNoCapacity, b.Start(b.ctx, sh("true")))
	list, err := b.Processes(b.ctx)
	require.NoError(t, err)
	require.Len(t, list, guestproto.MaxExited+guestproto.MaxRunning)
	require.Equal(t, "1", list[0].ID)

	require.NoError(t, b.Stdin(b.ctx, "cat0", 0, nil, true))
	b.finish("cat0")
	require.Zero(t, b.run(sh("true")).Process.ExitCode)
}

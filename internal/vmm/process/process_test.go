package process

import (
	"bufio"
	"errors"
	"io"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestErrQuotesTheLastOutput(t *testing.T) {
	p, err := Start(exec.Command("sh", "-c", `echo complaint >&2; yes | head -c 1000000; printf 'a\033b\377c\r\n'; exit 3`), Options{})
	require.NoError(t, err)
	<-p.Done()
	require.EqualError(t, p.Err(), "sh ended: exit status 3\ncomplaint\nconsole:\n"+strings.Repeat("y\n", 14)+"abc")
	require.LessOrEqual(t, len(p.console.data), 2*tailSize)
}

func TestAbortGivesTheFirstReason(t *testing.T) {
	p, err := Start(exec.Command("sleep", "600"), Options{})
	require.NoError(t, err)
	require.NoError(t, p.Err())
	first := errors.New("first")
	p.Abort(first)
	p.Abort(errors.New("second"))
	<-p.Done()
	require.ErrorIs(t, p.Err(), first)
}

func TestLastWordsEndTheProcess(t *testing.T) {
	p, err := Start(exec.Command("sh", "-c", "echo good night; sleep 600"), Options{Name: "vmm", LastWords: "good night"})
	require.NoError(t, err)
	<-p.Done()
	require.EqualError(t, p.Err(), "vmm ended: "+errGuestEnded.Error()+"\nconsole:\ngood night")
}

func TestWordsAreHeardOnceAcrossWrites(t *testing.T) {
	var console tail
	heard := 0
	console.watch("night", func() { heard++ })
	for _, b := range []byte("a nig night, or two") {
		_, _ = console.Write([]byte{b})
	}
	require.Equal(t, 1, heard)
}

func TestChildLivesExactlyAsLongAsItsParent(t *testing.T) {
	requireLifeEndsWithParent(t, func() *exec.Cmd {
		cmd := exec.Command("sh", "-c", "exec cat >&3")
		cmd.Stdin, cmd.ExtraFiles = os.Stdin, []*os.File{os.Stdout}
		return cmd
	})
}

// A fork clears the parent-death signal as a change of user does, and needs no root.
func TestChildWithoutAParentDeathSignalDiesToo(t *testing.T) {
	requireLifeEndsWithParent(t, func() *exec.Cmd {
		cmd := exec.Command("sh", "-c", "exec 5<&0; cat <&4 >&3 & wait")
		cmd.ExtraFiles = []*os.File{os.Stdout, os.Stdin}
		return cmd
	})
}

// The child is a cat between two pipes of this test: it echoes for as long as
// it lives, and its output ends when it dies.
func requireLifeEndsWithParent(t *testing.T, cat func() *exec.Cmd) {
	if os.Getenv("BE_THE_PARENT") != "" {
		beTheParent(cat())
	}
	childIn, in, err := os.Pipe()
	require.NoError(t, err)
	out, childOut, err := os.Pipe()
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, errors.Join(in.Close(), out.Close())) })
	require.NoError(t, out.SetDeadline(time.Now().Add(time.Minute)))

	parent := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	parent.Env = append(os.Environ(), "BE_THE_PARENT=1")
	parent.Stdin, parent.Stdout = childIn, childOut
	require.NoError(t, parent.Start())
	require.NoError(t, errors.Join(childIn.Close(), childOut.Close()))

	lines := bufio.NewReader(out)
	line, err := lines.ReadString('\n')
	require.NoError(t, err)
	require.Equal(t, "started\n", line)
	_, err = io.WriteString(in, "alive\n")
	require.NoError(t, err)
	line, err = lines.ReadString('\n')
	require.NoError(t, err)
	require.Equal(t, "alive\n", line)

	require.NoError(t, parent.Process.Kill())
	require.Error(t, parent.Wait())
	_, err = lines.ReadByte()
	require.ErrorIs(t, err, io.EOF)
}

// beTheParent starts the child from a thread that exits, and then ends many
// more threads, as a Go program may at any time.
func beTheParent(cmd *exec.Cmd) {
	onDoomedThread := func(f func()) {
		done := make(chan struct{})
		go func() {
			runtime.LockOSThread()
			defer close(done)
			f()
		}()
		<-done
	}
	onDoomedThread(func() {
		if _, err := Start(cmd, Options{}); err != nil {
			panic(err)
		}
	})
	for range 100 {
		onDoomedThread(func() {})
	}
	_, _ = os.Stdout.WriteString("started\n")
	time.Sleep(time.Hour)
}

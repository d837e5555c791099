package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// devProcess is a running `sandstate dev`.
type devProcess struct {
	*exec.Cmd
	url    string
	exited chan struct{}
}

func startDev(t *testing.T, dir, guestDir string) *devProcess {
	log, err := os.Create(filepath.Join(t.TempDir(), "dev.log"))
	require.NoError(t, err)
	defer log.Close()
	logged := func() string {
		text, _ := os.ReadFile(log.Name())
		return string(text)
	}
	d := &devProcess{exited: make(chan struct{})}
	d.Cmd = exec.Command("sandstate", "dev", "--dir", dir, "--listen", "127.0.0.1:0", "--gateway-listen", "127.0.0.1:0", "--hosts", "2", "--images", "tiny")
	d.Env = append(os.Environ(), noExitDelay, "PATH="+guestDir+":"+os.Getenv("PATH"))
	d.Stdout, d.Stderr, d.SysProcAttr = log, log, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	require.NoError(t, d.Start())
	go func() {
		_ = d.Wait()
		close(d.exited)
	}()
	t.Cleanup(func() {
		_ = d.Process.Kill()
		if <-d.exited; t.Failed() {
			t.Log(logged())
		}
	})
	for serving := regexp.MustCompile(`(?s)NATS_URL=(\S+).*\nready\n`); ; {
		select {
		case <-d.exited:
			t.Fatal("dev has ended")
		case <-time.After(50 * time.Millisecond):
		}
		if m := serving.FindStringSubmatch(logged()); m != nil {
			d.url = m[1]
			return d
		}
	}
}

func (d *devProcess) stop(t *testing.T) {
	require.NoError(t, d.Process.Signal(syscall.SIGTERM))
	<-d.exited
	require.Zero(t, d.ProcessState.ExitCode())
}

func TestOnRealVMs(t *testing.T) {
	dir, guestDir := t.TempDir(), t.TempDir()
	build := exec.Command("go", "build", "-trimpath", "-ldflags=-s -w", "-o", guestDir, "../sandstate-guest")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	out, err := build.CombinedOutput()
	require.NoError(t, err, "%s", out)

	d := startDev(t, dir, guestDir)
	if !t.Run("first", func(t *testing.T) { scripts(t, "testdata/vm", d.url, "DEV_DIR="+dir) }) {
		return
	}
	d.stop(t)

	d = startDev(t, dir, guestDir)
	t.Run("restarted", func(t *testing.T) { scripts(t, "testdata/restarted", d.url) })
	d.stop(t)
	assert.DirExists(t, filepath.Join(dir, "dev-2"))
}

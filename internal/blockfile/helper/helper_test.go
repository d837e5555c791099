package helper

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// running lists this process's helpers.
func running(t *testing.T) (pids []int) {
	paths, err := filepath.Glob("/proc/[0-9]*/cmdline")
	require.NoError(t, err)
	for _, path := range paths {
		args, _ := os.ReadFile(path)
		status, _ := os.ReadFile(filepath.Join(filepath.Dir(path), "status"))
		if string(args) == name+"\x00" && strings.Contains(string(status), fmt.Sprintf("\nPPid:\t%d\n", os.Getpid())) {
			pid, err := strconv.Atoi(filepath.Base(filepath.Dir(path)))
			require.NoError(t, err)
			pids = append(pids, pid)
		}
	}
	return pids
}

func started(t *testing.T) (p *Process, file string) {
	p, file = new(Process), filepath.Join(t.TempDir(), "a file")
	require.NoError(t, os.WriteFile(file, []byte("text"), 0o600))
	require.NoError(t, p.Sync(t.Context(), file))
	t.Cleanup(func() {
		p.Close()
		require.Eventually(t, func() bool { return len(running(t)) == 0 }, time.Minute, time.Millisecond)
		require.ErrorIs(t, p.Sync(context.Background(), file), errClosed)
	})
	return p, file
}

func TestOneHelperServesEveryCallAndHasNoEnvironment(t *testing.T) {
	t.Setenv("NATS_PASSWORD", "secret")
	p, file := started(t)
	first := running(t)
	require.Len(t, first, 1)
	require.ErrorContains(t, p.Sync(t.Context(), file, file+" too"), file+" too: no such file")
	require.NoError(t, p.Load(t.Context(), file, []Extent{{0, 1 << 20}}))
	require.Equal(t, first, running(t))
	env, err := os.ReadFile(fmt.Sprintf("/proc/%d/environ", first[0]))
	require.NoError(t, err)
	require.Empty(t, env)
}

func TestAKilledHelperIsReplaced(t *testing.T) {
	p, file := started(t)
	for range 3 {
		pids := running(t)
		require.Len(t, pids, 1)
		require.NoError(t, unix.Kill(pids[0], unix.SIGKILL))
		require.NoError(t, p.Sync(t.Context(), file))
		require.Eventually(t, func() bool { return unix.Kill(pids[0], 0) != nil }, time.Minute, time.Millisecond)
	}
}

// Opening a pipe that has no writer stands for a mount that does not answer.
func TestAStuckCallHoldsUpNeitherItsCallerNorOthersNorTheEnd(t *testing.T) {
	p, file := started(t)
	require.NoError(t, unix.Mkfifo(file+".pipe", 0o600))
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	require.ErrorIs(t, p.Sync(ctx, file+".pipe"), context.DeadlineExceeded)
	require.NoError(t, p.Sync(t.Context(), file))
}

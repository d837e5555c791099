package qemu

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/sandstate/sandstate/internal/vmm/confine"
)

func TestEachQEMUOfRootIsAUserOfItsOwn(t *testing.T) {
	if err := confine.Possible(); err != nil {
		t.Skip(err)
	}
	t.Setenv("NATS_PASSWORD", "secret")
	users := map[string]bool{}
	for range 2 {
		_, m := startMachine(t)
		proc := fmt.Sprint("/proc/", m.Pid())
		read := func(path string) string {
			data, err := os.ReadFile(path)
			require.NoError(t, err)
			return string(data)
		}
		uid := regexp.MustCompile(`Uid:(\t19\d{8})\t`).FindStringSubmatch(read(proc + "/status"))
		require.NotNil(t, uid)
		users[uid[1]] = true
		ids := strings.Repeat(uid[1], 4) + "\n"
		threads, err := filepath.Glob(proc + "/task/*/status")
		require.NoError(t, err)
		require.NotEmpty(t, threads)
		for _, thread := range threads {
			status, err := os.ReadFile(thread)
			if err != nil || strings.HasPrefix(string(status), "Name:\tkvm") {
				continue // a worker that has ended, or one of the kernel's
			}
			for _, want := range []string{"Uid:" + ids, "Gid:" + ids, "CapPrm:\t0000000000000000\n", "NoNewPrivs:\t1\n", "Seccomp:\t2\n"} {
				require.Contains(t, string(status), want)
			}
		}
		visible, err := os.ReadDir(proc + "/root")
		require.NoError(t, err)
		require.Empty(t, visible)
		require.Empty(t, read(proc+"/environ"))
		ours, _ := os.Readlink("/proc/self/ns/net")
		theirs, err := os.Readlink(proc + "/ns/net")
		require.NoError(t, err)
		require.NotEqual(t, ours, theirs)
	}
	require.Len(t, users, 2)
}

// The agent is a copy of this test. It suspends its QEMU, which so cannot notice
// the agent's end by itself.
func TestQEMUDiesWithAKilledAgent(t *testing.T) {
	const roleVar = "BE_THE_AGENT"
	if os.Getenv(roleVar) != "" {
		ctx, m := startMachine(t)
		m.Suspend()
		fmt.Println(m.Pid())
		<-ctx.Done()
	}
	newDriver(t) // fills the cache
	temp, err := os.MkdirTemp("", "agent")
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, os.RemoveAll(temp)) })
	agent := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	agent.Env = append(os.Environ(), roleVar+"=1", "TMPDIR="+temp)
	out, err := agent.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, agent.Start())
	var pid int
	_, err = fmt.Fscanln(out, &pid)
	require.NoError(t, err)
	// Otherwise the kernel would hang up on a stopped group that has lost its parent.
	require.NoError(t, unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0))
	t.Cleanup(func() { require.NoError(t, unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 0, 0, 0, 0)) })

	require.NoError(t, agent.Process.Kill())
	require.Error(t, agent.Wait())
	var status unix.WaitStatus
	require.Eventually(t, func() bool {
		reaped, _ := unix.Wait4(pid, &status, unix.WNOHANG, nil)
		return reaped == pid
	}, time.Minute, time.Millisecond)
	require.Equal(t, unix.SIGKILL, status.Signal())
}

func TestEachSeriesIsToldToDropRootInItsOwnWords(t *testing.T) {
	for series, want := range map[string]string{
		"7.2":  "-chroot /a,b -runas 7:7",
		"8.2":  "-run-with chroot=/a,,b -runas 7:7",
		"10.0": "-run-with chroot=/a,,b,user=7:7",
	} {
		require.Equal(t, want, strings.Join(dropArgs(series, "/a,b", 7), " "))
	}
}

package firecracker

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/sandstate/sandstate/internal/vmm"
)

// roleVar makes a copy of the test binary play another program.
const roleVar = "FIRECRACKER_TEST_ROLE"

// patience turns a hang into a failure. It allows for an emulated host.
const patience = 5 * time.Minute

func TestMain(m *testing.M) {
	var err error
	switch os.Getenv(roleVar) {
	case "stand-in":
		err = runStandIn(os.Args[1:])
	case "agent":
		err = runAgent()
	default:
		os.Exit(m.Run())
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		unix.Exit(1)
	}
	unix.Exit(0) // os.Exit lingers under the race detector
}

func patientContext(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	return ctx
}

// newConfig is for a boot, with an empty disk, and a kernel and an initrd that
// are empty too.
func newConfig(t *testing.T) vmm.Config {
	dir, err := os.MkdirTemp("", "fc, ") // shorter than t.TempDir, for the sockets' sake
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, os.RemoveAll(dir)) })
	create := func(name string, size int64) string {
		path := filepath.Join(dir, name)
		require.NoError(t, os.WriteFile(path, nil, 0o644))
		require.NoError(t, os.Truncate(path, size))
		return path
	}
	cfg := vmm.Config{
		Dir: filepath.Join(dir, "run"), CPUs: 1, MemorySize: 128 << 20, Memory: create("ram", 128<<20),
		Disks: []string{create("root", 1<<20)}, Kernel: create("vmlinux", 0), Initrd: create("initramfs", 0),
	}
	require.NoError(t, os.Mkdir(cfg.Dir, 0o700))
	return cfg
}

func startMachine(t *testing.T, d *Driver, cfg vmm.Config) *machine {
	m, err := d.Start(patientContext(t), cfg)
	require.NoError(t, err)
	t.Cleanup(func() {
		m.Kill()
		<-m.Done()
		if t.Failed() {
			t.Log(m.Err())
		}
	})
	return m.(*machine)
}

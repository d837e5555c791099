package examine_test

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/internal/examine"
	"github.com/sandstate/sandstate/internal/guest/pid1/tools"
	"github.com/sandstate/sandstate/internal/vmm"
	"github.com/sandstate/sandstate/schemas"
)

func (w *world) aToolThatHangsIsGivenUp(t *testing.T) {
	path := filepath.Join(t.TempDir(), "hang")
	build := exec.Command("go", "build", "-trimpath", "-ldflags=-s -w", "-o", path, "./testdata/hang")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	out, err := build.CombinedOutput()
	require.NoError(t, err, "%s", out)
	hang, err := os.ReadFile(path)
	require.NoError(t, err)
	m := w.withTools(t, tools.Entry(hang))

	defer w.leavesNoTrace(t)()
	examine.Hurry(t, 1500*time.Millisecond) // longer than between two pulses
	_, err = examine.Filesystems(patient(t), w.launcher, m)
	requireError(t, err, schemas.CodeUnavailable, "made no progress")
}

// stalling is a driver whose VMM stops dead once it is thawed.
type stalling struct {
	vmm.Driver
	vmm.Machine
}

func (s *stalling) Start(ctx context.Context, cfg vmm.Config) (_ vmm.Machine, err error) {
	s.Machine, err = s.Driver.Start(ctx, cfg)
	return s, err
}

func (s *stalling) Thaw(context.Context) error {
	s.Suspend()
	return nil
}

func (w *world) resumeGivesUpOnASilentGuest(t *testing.T) {
	defer w.leavesNoTrace(t)()
	driver, launcher := &stalling{Driver: w.launcher.Driver}, *w.launcher
	launcher.Driver = driver
	examine.Hurry(t, 100*time.Millisecond)
	err := examine.Resume(patient(t), &launcher, spec, w.after, false, greeting(2))
	requireError(t, err, schemas.CodeUnavailable, "the restored guest did not answer")
	require.ErrorContains(t, driver.Err(), "killed")
}

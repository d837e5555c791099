// Package vmmtest is the conformance suite that every vmm.Driver must pass. It
// runs real guests, with the real guest agent, on plain files and on block
// files over a real store.
package vmmtest

import (
	"context"
	"os"
	"runtime"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/internal/guestos"
	"github.com/sandstate/sandstate/internal/vmm"
)

type suite struct {
	driver vmm.Driver
	assets guestos.Assets
	// booted is a small guest whose counter has not counted. Restoring it is
	// much quicker than booting.
	booted snapshot
}

// Run tests a driver. The assets must include the image tiny.
func Run(t *testing.T, driver vmm.Driver, assets guestos.Assets) {
	s := &suite{driver: driver, assets: assets}
	first := s.boot(t, 1, 128<<20)
	first.startCounter()
	s.booted = first.snapshot()
	first.Kill()

	t.Run("PlatformIsComplete", s.platformIsComplete)
	t.Run("DisksKeepTheirOrder", s.disksKeepTheirOrder)
	t.Run("BadVolumesFailInit", s.badVolumesFailInit)
	t.Run("LargeGuestWithSeveralCPUs", s.largeGuestWithSeveralCPUs)
	t.Run("MissingFilesFailTheStart", s.missingFilesFailTheStart)

	t.Run("RestoresInOtherFolders", s.restoresInOtherFolders)
	t.Run("TwoRestoresAreIndependent", s.twoRestoresAreIndependent)
	t.Run("CallsMayRepeat", s.callsMayRepeat)
	t.Run("AbandonedCallsDoNoHarm", s.abandonedCallsDoNoHarm)
	t.Run("StreamSurvivesSnapshots", s.streamSurvivesSnapshots)
	t.Run("DamagedStateFailsTheStart", s.damagedStateFailsTheStart)
	t.Run("OnBlockFiles", s.onBlockFiles)

	t.Run("SuspendAndContinue", s.suspendAndContinue)
	t.Run("KillEndsEveryWait", s.killEndsEveryWait)
	t.Run("GuestEndsTheVMM", s.guestEndsTheVMM)
	t.Run("ConsoleIsBoundedAndClean", s.consoleIsBoundedAndClean)
}

func (s *suite) boot(t *testing.T, cpus int, memory int64) *vm {
	return start(t, s.driver, bootConfig(t, s.assets, cpus, memory), 1).run()
}

func (s *suite) platformIsComplete(t *testing.T) {
	p := s.driver.Platform()
	require.Equal(t, runtime.GOARCH, p.Arch)
	require.NotContains(t, []string{p.VMM, p.Version, p.Format, p.Accel, p.CPU}, "")
}

func (s *suite) disksKeepTheirOrder(t *testing.T) {
	v := s.booted.restore(t).run()
	require.Equal(t, strconv.Itoa(diskSize), v.sh("blockdev --getsize64 /dev/vda"))
	v.sh("echo second | dd of=/dev/vdb conv=fsync")
	v.save()
	data, err := os.ReadFile(v.cfg.Disks[1])
	require.NoError(t, err)
	require.Equal(t, "second\n", string(data[:7]))
}

// On x86 the RAM beyond 3 GiB is a second region, and the kernel uses it first.
func (s *suite) largeGuestWithSeveralCPUs(t *testing.T) {
	v := s.boot(t, 2, 5<<30)
	v.startCounter()
	require.Equal(t, "1", v.count())
	snap := v.snapshot()
	v.Kill()

	v = snap.restore(t).run()
	require.Equal(t, "2", v.count())
	require.Equal(t, "2", v.sh("taskset 1 true && taskset 2 true && nproc"))
	kib, err := strconv.Atoi(v.sh("awk '/MemTotal/ {print $2}' /proc/meminfo"))
	require.NoError(t, err)
	require.Greater(t, kib, 4<<20)
	require.Less(t, allocated(t, v.cfg.Memory), int64(512<<20), "most of the RAM stays untouched")
}

func (s *suite) missingFilesFailTheStart(t *testing.T) {
	for _, spoil := range []func(*vmm.Config){
		func(cfg *vmm.Config) { cfg.Kernel += "-missing" },
		func(cfg *vmm.Config) { cfg.Disks[0] += "-missing" },
	} {
		cfg := bootConfig(t, s.assets, 1, 128<<20)
		spoil(&cfg)
		_, err := s.driver.Start(patientContext(t), cfg)
		require.ErrorContains(t, err, "-missing")
	}
}

func (s *suite) suspendAndContinue(t *testing.T) {
	v := s.booted.restore(t).run()
	v.Suspend()
	require.ErrorIs(t, v.Freeze(briefly(v.ctx, t)), context.DeadlineExceeded)
	require.NoError(t, v.Err())
	v.Continue()
	v.thaw()
	require.Equal(t, "1", v.count())
}

func (s *suite) killEndsEveryWait(t *testing.T) {
	v := s.booted.restore(t).run()
	v.Suspend()
	frozen := make(chan error)
	go func() { frozen <- v.Freeze(v.ctx) }()
	v.Kill()
	require.Error(t, <-frozen)
	require.ErrorContains(t, v.awaitExit(), "killed")

	_, saveErr := v.Save(v.ctx)
	_, dialErr := v.Dial(v.ctx)
	for _, err := range []error{saveErr, dialErr, v.Thaw(v.ctx), v.Freeze(v.ctx)} {
		require.Error(t, err)
	}
	require.NoError(t, v.ctx.Err(), "no call waited for its deadline")
	v.Continue()
	v.Kill()
}

func (s *suite) guestEndsTheVMM(t *testing.T) {
	for script, lastWords := range map[string]string{
		"reboot -f":                   "Restarting system",
		"poweroff -f":                 "Power down|System halted", // Firecracker on x86 has no power switch
		"echo c >/proc/sysrq-trigger": "panic",
	} {
		v := s.booted.restore(t).run()
		v.provoke(script)
		_, console, _ := strings.Cut(v.awaitExit().Error(), "\n")
		require.Regexp(t, lastWords, console)
	}
}

func (s *suite) consoleIsBoundedAndClean(t *testing.T) {
	v := s.booted.restore(t).run()
	v.provoke(`exec >/dev/console; yes flood | head -c 50000; printf '\033[2J\007last words\n'; stty -F /dev/console sane; reboot -f`)
	text := v.awaitExit().Error()
	require.Contains(t, text, "last words")
	require.Less(t, len(text), 16<<10)
	require.False(t, strings.ContainsAny(text, "\x1b\x07\r"), "%q", text)
}

package firecracker

import (
	"context"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/internal/vmm"
	"github.com/sandstate/sandstate/schemas"
)

func standInDriver(t *testing.T, version string) *Driver {
	installStandIn(t, map[string]string{"firecracker": version})
	release, err := Find(t.Context())
	require.NoError(t, err)
	return &Driver{release: release}
}

// script drives a stand-in.
type script struct {
	*machine
	t    *testing.T
	ctx  context.Context
	seen int
}

func startScript(t *testing.T, version string, cfg vmm.Config) *script {
	return &script{machine: startMachine(t, standInDriver(t, version), cfg), t: t, ctx: patientContext(t)}
}

func runningScript(t *testing.T, version string) *script {
	s := startScript(t, version, newConfig(t))
	s.mustThaw()
	s.news()
	return s
}

func (s *script) mustThaw()   { require.NoError(s.t, s.Thaw(s.ctx)) }
func (s *script) mustFreeze() { require.NoError(s.t, s.Freeze(s.ctx)) }

func (s *script) mustSave() string {
	state, err := s.Save(s.ctx)
	require.NoError(s.t, err)
	return string(state)
}

// news returns the requests that the stand-in has accepted since the last call.
func (s *script) news() []string {
	log, err := os.ReadFile(filepath.Join(s.dir, requestLog))
	require.NoError(s.t, err)
	log, s.seen = log[s.seen:], len(log)
	return strings.FieldsFunc(string(log), func(r rune) bool { return r == '\n' })
}

func (s *script) expect(requests ...string) {
	s.t.Helper()
	require.Equal(s.t, append([]string{}, requests...), s.news())
}

func (s *script) tell(what string) {
	require.NoError(s.t, os.WriteFile(filepath.Join(s.dir, what), nil, 0o600))
}

func TestStandInBootsOnlyAtTheFirstThaw(t *testing.T) {
	cfg := newConfig(t)
	cfg.CPUs, cfg.Disks = 2, append(cfg.Disks, cfg.Disks[0])
	s := startScript(t, "1.16.1", cfg)
	s.mustFreeze()
	s.expect("/machine-config 2 CPUs 128 MiB", "/boot-source", "/drives/disk0 Writeback", "/drives/disk1 Writeback", "/vsock")
	s.mustThaw()
	s.expect("/actions InstanceStart")
}

func TestStandInCanBeSavedBeforeItHasRun(t *testing.T) {
	s := startScript(t, "1.16.1", newConfig(t))
	s.news()
	s.mustSave()
	s.expect("/actions InstanceStart", "/vm Paused", "/snapshot/create Diff ram")
}

func TestStandInGetsNoRequestTwice(t *testing.T) {
	s := runningScript(t, "1.16.1")
	_, err := s.Save(s.ctx)
	require.ErrorContains(t, err, "not frozen")
	for _, state := range []string{"1", "2"} {
		s.mustThaw()
		s.mustFreeze()
		s.mustFreeze()
		require.Equal(t, []string{standInState + state, standInState + state}, []string{s.mustSave(), s.mustSave()})
		s.mustThaw()
		s.expect("/vm Paused", "/snapshot/create Diff ram", "/vm Resumed")
	}
}

func TestStandInGetsASnapshotBeforeAResumeOnlyWhereVsockNeedsOne(t *testing.T) {
	for version, want := range map[string][]string{
		"1.15.1": {"/vm Paused", "/vm Resumed"},
		"1.16.1": {"/vm Paused", "/snapshot/create Diff ram", "/vm Resumed"},
		"1.17.0": {"/vm Paused", "/vm Resumed"},
	} {
		s := runningScript(t, version)
		s.mustFreeze()
		s.mustThaw()
		s.expect(want...)
	}
}

func TestStandInGetsOneFullSnapshotAfterAFailedOne(t *testing.T) {
	s := runningScript(t, "1.15.1")
	s.mustFreeze()
	s.tell(failNext)
	_, err := s.Save(s.ctx)
	require.ErrorContains(t, err, "told to fail")
	for _, kind := range []string{"Full", "Diff"} {
		s.mustThaw()
		s.mustFreeze()
		s.news()
		s.mustSave()
		s.expect("/snapshot/create " + kind + " ram")
	}
}

func TestStandInMapsTheSharedMemoryAndSavesIntoItsOwn(t *testing.T) {
	cfg := newConfig(t)
	cfg.State, cfg.SavedMemory = []byte(standInState), cfg.Kernel
	s := startScript(t, "1.16.1", cfg)
	require.Equal(t, standInState, s.mustSave())
	s.expect("/snapshot/load File vmlinux")
	s.mustThaw()
	s.mustFreeze()
	s.mustSave()
	s.expect("/vm Resumed", "/vm Paused", "/snapshot/create Diff ram")

	cfg.Dir, cfg.SavedMemory = newConfig(t).Dir, ""
	startScript(t, "1.16.1", cfg).expect("/snapshot/load File ram")
}

func TestStandInThatFailsToPauseOrDiesIsLost(t *testing.T) {
	for what, want := range map[string]string{failNext: "pause: firecracker: \"stand-in: told to fail", dieNext: "memory that could not be read"} {
		s := runningScript(t, "1.16.1")
		s.tell(what)
		require.ErrorContains(t, s.Freeze(s.ctx), want)
		<-s.Done()
		require.ErrorContains(t, s.Thaw(s.ctx), want)
		_, err := s.Dial(s.ctx)
		require.ErrorContains(t, err, want)
	}
}

func TestStandInChannelEndsAtASnapshotAndOpensAtTheThaw(t *testing.T) {
	s := runningScript(t, "1.16.1")
	dial := func() net.Conn {
		conn, err := s.Dial(s.ctx)
		require.NoError(t, err)
		greeting := make([]byte, 5)
		_, err = io.ReadFull(conn, greeting)
		require.NoError(t, err)
		require.Equal(t, "hello", string(greeting))
		return conn
	}
	conn := dial()
	s.mustFreeze()
	s.mustSave()
	_, err := conn.Read(make([]byte, 1))
	require.ErrorIs(t, err, net.ErrClosed)

	brief, cancel := context.WithTimeout(s.ctx, 50*time.Millisecond)
	defer cancel()
	_, err = s.Dial(brief)
	require.ErrorIs(t, err, context.DeadlineExceeded)
	s.mustThaw()
	dial()
}

func TestStandInsFolderIsNotTrusted(t *testing.T) {
	s := runningScript(t, "1.16.1")
	s.mustFreeze()
	elsewhere := filepath.Join(t.TempDir(), "elsewhere")
	require.NoError(t, os.Symlink(elsewhere, filepath.Join(s.dir, stateFile)))
	_, err := s.Save(s.ctx)
	require.ErrorContains(t, err, "symbolic links")

	another := child{dir: s.dir, uid: s.uid + 1}
	_, err = another.dial(s.ctx, apiSocket)
	require.ErrorContains(t, err, "listens there")
}

func TestStandInsRefusalsNameTheCause(t *testing.T) {
	d := standInDriver(t, "1.16.1")
	for want, spoil := range map[string]func(*vmm.Config){
		"vmlinux-missing": func(c *vmm.Config) { c.Kernel += "-missing" },
		"root-missing":    func(c *vmm.Config) { c.Disks[0] += "-missing" },
		"no saved state":  func(c *vmm.Config) { c.State = []byte("?") },
		"at most 32 CPUs": func(c *vmm.Config) { c.CPUs = 33 },
		"too long":        func(c *vmm.Config) { c.Dir = strings.Repeat("/long", 22) },
	} {
		cfg := newConfig(t)
		spoil(&cfg)
		_, err := d.Start(t.Context(), cfg)
		require.ErrorContains(t, err, want)
	}
}

func TestStandInsPlatformNamesWhatDecidesCompatibility(t *testing.T) {
	p := standInDriver(t, "1.17.0-dev").Platform()
	require.Equal(t, []string{"firecracker", "1.17.0-dev", "10.0.0-r1", "kvm"}, []string{p.VMM, p.Version, p.Format, p.Accel})
	require.Regexp(t, `^\S.*/\w+/\w+/\w* linux-\d+\.\d+$`, p.CPU)
}

func TestFaultyAndMissingProgramsAreRefusedWithARemedy(t *testing.T) {
	for _, version := range []string{"1.14.4", "1.15.1", "1.16.1", "1.17.0-dev", "2.0.0"} {
		require.Empty(t, Fault(version))
	}
	for version, want := range map[string]string{"1.9.1": "3 GiB", "1.14.1": "3 GiB", "1.14.3": "clock", "1.15.0": "clock", "1.16.0": "vsock"} {
		installStandIn(t, map[string]string{"firecracker": version})
		_, err := New(t.Context(), Options{Unjailed: true})
		require.Regexp(t, version+" .*"+want+".*: install", err)
		require.Equal(t, schemas.CodeIncompatible, schemas.CodeOf(err))
	}

	installStandIn(t, map[string]string{"jailer": "1.15.1"})
	_, err := New(t.Context(), Options{Unjailed: true})
	require.ErrorContains(t, err, "firecracker is not on PATH: install")
	_, err = FindJailer(t.Context(), Release{Version: "1.15.1"})
	require.NoError(t, err)
	_, err = FindJailer(t.Context(), Release{Version: "1.16.1"})
	require.ErrorContains(t, err, "install both from one release")
	installStandIn(t, nil)
	_, err = FindJailer(t.Context(), Release{Version: "1.16.1"})
	require.ErrorContains(t, err, "jailer is not on PATH")
}

package test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/internal/vmm/kvm"
	"github.com/sandstate/sandstate/schemas"
)

// requireColdMove takes a running sandbox to the host that next starts, which
// cannot load its memory, and checks that no acknowledged write is lost.
// savedOn and runs are what the refusal must say of the two platforms.
func requireColdMove(b *box, from *host, next func() *host, savedOn, runs string) *host {
	t, w, name := b.w.t, b.w, b.address.Name
	want := b.sh("echo " + from.name + " >>visits; touch /dev/shm/warm; cat visits")
	_, err := b.WriteFile(w.ctx, "last", strings.NewReader(from.name), 0)
	require.NoError(t, err)
	paused := b.pause()
	from.signal(syscall.SIGTERM)
	require.Zero(t, from.wait())
	to := next()

	_, err = b.try("true")
	requireCode(t, schemas.CodeIncompatible, err)
	out, err := w.try("resume", name)
	require.Error(t, err)
	require.Regexp(t, "host "+to.name+" runs "+runs+".* saved on "+savedOn+".*`resume --cold`.*\\(incompatible\\)", out)
	require.Equal(t, paused, b.get(), "a refusal changes nothing")

	w.must("resume", name, "--cold")
	resumed := b.eventsOf(schemas.EventResumed)
	require.Equal(t, schemas.BootCold, resumed[len(resumed)-1].Boot)
	require.Equal(t, to.name, b.get().Host)
	require.Equal(t, want+"\n"+from.name, b.sh("test ! -e /dev/shm/warm && cat visits last"))
	return to
}

// One machine has one QEMU, so the upgrade is a script that runs the same
// program and spells its series differently, as 7.02 for 7.2. That is another
// snapshot format, with the same command line.
func TestUpgradedQEMUBootsTheDisks(t *testing.T) {
	skipIfShort(t)
	program := map[string]string{"amd64": "qemu-system-x86_64", "arm64": "qemu-system-aarch64"}[runtime.GOARCH]
	installed, err := exec.LookPath(program)
	require.NoError(t, err)
	dir := t.TempDir()
	script := fmt.Sprintf(`#!/bin/sh
[ "$1" = -version ] || exec %[1]q "$@"
%[1]q -version | sed '1s/\./.0/'
`, installed)
	require.NoError(t, os.WriteFile(filepath.Join(dir, program), []byte(script), 0o755))

	w := newWorld(t, 1)
	flags := []string{"--vmm", "qemu", "--accel", "tcg"}
	a := w.host("a", flags...)
	b := w.create("web", schemas.CreateRequest{})
	w.env = []string{"PATH=" + dir + ":" + os.Getenv("PATH")}
	requireColdMove(b, a, func() *host { return w.host("b", flags...) }, `qemu \d+\.\d\.`, `qemu \d+\.0\d`)
}

// The script stands in for a release that hosts refuse, which is asked nothing
// but its version.
func TestHostWithoutSetupSaysWhatItChoseAndWhy(t *testing.T) {
	skipIfShort(t)
	w, dir := newWorld(t, 1), t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "firecracker"), []byte("#!/bin/sh\necho Firecracker v1.16.0\n"), 0o755))
	w.env = []string{"PATH=" + dir + ":" + os.Getenv("PATH"), "SANDSTATE_CACHE=" + t.TempDir()}

	out, err := w.try("host", "--name", "a", "--dir", t.TempDir(), "--vmm", "firecracker")
	require.Error(t, err)
	require.Regexp(t, "cannot use Firecracker: .*1.16.0 can leave vsock dead", out)

	// The kernel for the trial can have come only from NATS.
	why := "a trial boot"
	if err := kvm.Open(); err != nil {
		why = regexp.QuoteMeta(err.Error())
	}
	require.Regexp(t, `vmm=qemu .*why="not Firecracker: .*1.16.0.*`+why, w.host("a").output())
}

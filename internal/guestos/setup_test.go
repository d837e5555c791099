package guestos_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/sandstate/sandstate/internal/guestos"
	"github.com/sandstate/sandstate/internal/guestos/guestostest"
	"github.com/sandstate/sandstate/internal/guestos/tool"
	"github.com/sandstate/sandstate/schemas"
)

func debugfs(t *testing.T, image, request string) string {
	out, _, err := tool.Run(t.Context(), tool.Command(t.Context(), "", "debugfs", "-R", request, image))
	require.NoError(t, err)
	return out
}

func TestDistributionImages(t *testing.T) {
	assets := guestostest.Assets(t, "tiny", "base")
	for name, limit := range map[string]int64{"tiny": 64 << 20, "base": 1 << 30} {
		info, err := os.Stat(assets.Images[name])
		require.NoError(t, err)
		require.LessOrEqual(t, info.Size(), limit)
		require.Regexp(t, `Mode: +01777[^$]*User: +0 `, debugfs(t, assets.Images[name], "stat /tmp"))
	}
	require.Contains(t, debugfs(t, assets.Images["tiny"], "stat /bin/sh"), `"busybox"`)

	base := assets.Images["base"]
	programs := strings.Fields(debugfs(t, base, "ls /usr/bin"))
	require.Subset(t, programs, []string{"bash", "curl", "git", "pip", "python3"})
	require.NotContains(t, debugfs(t, base, "ls /etc/apt/apt.conf.d"), "99", "the machine's apt settings stay outside")
	require.Empty(t, debugfs(t, base, "cat /etc/resolv.conf"))
}

// ownFiles returns options that need nothing from the distribution.
func ownFiles(t *testing.T) guestos.Options {
	assets, dir := guestostest.Assets(t), t.TempDir()
	guest := filepath.Join(dir, "guest")
	debugfs(t, assets.Images["tiny"], "dump /bin/busybox "+guest)
	fsck, err := os.ReadFile(assets.Fsck)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(filepath.Join(dir, "e2fsck.static"), fsck, 0o700))
	t.Setenv("PATH", dir+":"+os.Getenv("PATH"))
	return guestos.Options{Dir: filepath.Join(dir, "a cache?"), Guest: guest, Kernel: assets.Kernel, Rootfs: tarball(t, "bin/mine"), Images: []string{"base"}}
}

func tarball(t *testing.T, file string) string {
	dir := t.TempDir()
	script := fmt.Sprintf("mkdir -p root/%s && echo mine >root/%s && tar -C root -czf root.tgz .", filepath.Dir(file), file)
	out, err := exec.Command("sh", "-c", `cd "$0" && `+script, dir).CombinedOutput()
	require.NoError(t, err, "%s", out)
	return filepath.Join(dir, "root.tgz")
}

func TestSetupBuildsOnlyWhatChanged(t *testing.T) {
	opts := ownFiles(t)
	_, err := guestos.Load(opts.Dir)
	require.Equal(t, schemas.CodeNotFound, schemas.CodeOf(err))
	require.ErrorContains(t, err, "run sandstate setup")

	var steps []string
	opts.Progress = func(step string) { steps = append(steps, step) }
	setup := func() guestos.Assets {
		steps = nil
		assets, err := guestos.Setup(t.Context(), opts)
		require.NoError(t, err)
		loaded, err := guestos.Load(opts.Dir)
		require.NoError(t, err)
		require.Equal(t, assets, loaded)
		return assets
	}
	first := setup()
	require.Equal(t, first, setup())
	require.Empty(t, steps)

	opts.Kernel, opts.Rootfs = "", ""
	require.Equal(t, first, setup(), "the user's own files stay in use")
	require.Empty(t, steps)

	changeGuest := func() {
		data, err := os.ReadFile(opts.Guest)
		require.NoError(t, err)
		require.NoError(t, os.WriteFile(opts.Guest, append(data, 0), 0o600))
	}
	longAgo := time.Now().Add(-24 * time.Hour)
	require.NoError(t, os.Chtimes(first.Initrd, longAgo, longAgo))
	changeGuest()
	require.NotEqual(t, first.Initrd, setup().Initrd)
	require.Equal(t, []string{"building the initrd"}, steps)
	require.FileExists(t, first.Initrd, "another process may be about to read it")
	require.NoError(t, os.Chtimes(first.Initrd, longAgo, longAgo))

	opts.Rootfs = tarball(t, "usr/other")
	last := setup()
	require.NotEqual(t, first.Images["base"], last.Images["base"])
	require.NoFileExists(t, first.Initrd)

	opts.Rootfs = ""
	require.NoError(t, os.Remove(last.Images["base"]))
	_, err = guestos.Setup(t.Context(), opts)
	require.ErrorContains(t, err, "give it again")
}

func TestACacheFromBeforeADriverWasWantedIsRenewed(t *testing.T) {
	opts := ownFiles(t)
	assets, err := guestos.Setup(t.Context(), opts)
	require.NoError(t, err)
	index := filepath.Join(filepath.Dir(assets.Kernel), "assets.json")
	data, err := os.ReadFile(index)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(index, []byte(strings.Replace(string(data), " tun", "", 1)), 0o600))

	steps := func(kernel string) (all string) {
		again := opts
		again.Kernel, again.Progress = kernel, func(step string) { all += step }
		_, err := guestos.Setup(t.Context(), again)
		require.NoError(t, err)
		return all
	}
	require.Contains(t, steps(""), "give setup that kernel again")
	require.Contains(t, steps(opts.Kernel), "unpacking the kernel")
	require.Empty(t, steps(""))
}

func TestConcurrentSetupsBuildOnce(t *testing.T) {
	opts := ownFiles(t)
	var images atomic.Int32
	opts.Progress = func(step string) {
		if strings.HasPrefix(step, "writing the image") {
			images.Add(1)
		}
	}
	var group errgroup.Group
	for range 3 {
		group.Go(func() error {
			_, err := guestos.Setup(t.Context(), opts)
			return err
		})
	}
	require.NoError(t, group.Wait())
	require.EqualValues(t, 1, images.Load())
	require.NoDirExists(t, filepath.Join(opts.Dir, "guest-"+runtime.GOARCH, "work"))
}

func TestBadInputKeepsWhatWasThere(t *testing.T) {
	good := ownFiles(t)
	before, err := guestos.Setup(t.Context(), good)
	require.NoError(t, err)
	short := tarball(t, "bin/sh")
	require.NoError(t, os.Truncate(short, 100))

	for want, spoil := range map[string]func(*guestos.Options){
		"does not exist":      func(o *guestos.Options) { o.Kernel = "/no/kernel" },
		"not a regular file":  func(o *guestos.Options) { o.Rootfs = o.Dir },
		"needs the kernel":    func(o *guestos.Options) { o.Kernel, o.Modules = "", o.Dir },
		"CGO_ENABLED=0":       func(o *guestos.Options) { o.Guest = "/bin/sh" },
		`not "huge"`:          func(o *guestos.Options) { o.Images = []string{"huge"} },
		"Linux kernel":        func(o *guestos.Options) { o.Kernel = o.Rootfs },
		"virtio_mmio":         func(o *guestos.Options) { o.Modules = t.TempDir() },
		"must be a tar file":  func(o *guestos.Options) { o.Rootfs = o.Guest },
		"unexpected EOF":      func(o *guestos.Options) { o.Rootfs = short },
		"no bin, sbin or usr": func(o *guestos.Options) { o.Rootfs = tarball(t, "wrapped/bin/sh") },
	} {
		opts := good
		spoil(&opts)
		_, err := guestos.Setup(t.Context(), opts)
		require.ErrorContains(t, err, want)
		require.Contains(t, []schemas.Code{schemas.CodeInvalid, schemas.CodeNotFound}, schemas.CodeOf(err))
		after, err := guestos.Load(good.Dir)
		require.NoError(t, err)
		require.Equal(t, before, after)
	}
}

func TestMissingProgramsAreNamed(t *testing.T) {
	opts := ownFiles(t)
	opts.Rootfs = ""
	dir := t.TempDir()
	t.Setenv("PATH", dir)
	_, err := guestos.Setup(t.Context(), opts)
	require.ErrorContains(t, err, "install the package mmdebstrap")

	_, err = guestos.FindGuest()
	require.Equal(t, schemas.CodeNotFound, schemas.CodeOf(err))
	guest := filepath.Join(dir, "sandstate-guest")
	require.NoError(t, os.WriteFile(guest, nil, 0o700))
	found, err := guestos.FindGuest()
	require.NoError(t, err)
	require.Equal(t, guest, found)
}

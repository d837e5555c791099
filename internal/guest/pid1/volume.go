package pid1

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sandstate/sandstate/internal/guestproto"
)

// staging is where the whole filesystem is mounted for a moment.
const staging = "/dev/.volume"

// MountVolumes mounts disk i+1 on paths[i], unless it has mounted that disk
// before. The paths have passed [guestproto.CheckVolumes].
func (m *Machine) MountVolumes(paths []string) error {
	for _, path := range slices.Sorted(slices.Values(paths)) { // parents first
		n := 1 + slices.Index(paths, path)
		if m.mounted()[n] != nil {
			continue
		}
		d, err := m.mountVolume(n, path)
		if err != nil {
			return fmt.Errorf("mount the volume on %s: %w", path, unusablePath(path, err))
		}
		m.mu.Lock()
		m.disks[n] = d
		m.mu.Unlock()
	}
	return nil
}

// unusablePath gives a code to the failures that the choice of path causes.
func unusablePath(path string, err error) error {
	for _, cause := range []error{unix.ENOTDIR, unix.EEXIST, unix.ENOENT, unix.ELOOP, unix.ENAMETOOLONG, errCovers} {
		if errors.Is(err, cause) {
			return guestproto.Errorf(guestproto.CodeInvalid, "cannot mount a volume on %s: %v", path, err)
		}
	}
	return err
}

var errCovers = errors.New("it would cover another disk")

func (m *Machine) mountVolume(n int, path string) (*disk, error) {
	device := awaitDisk(n)
	if device == "" {
		return nil, fmt.Errorf("the machine has no disk %d", n)
	}
	if err := os.MkdirAll(path, 0o755); err != nil {
		return nil, err
	}
	path, err := filepath.EvalSymlinks(path)
	if err != nil {
		return nil, err
	}
	for _, d := range m.mounted() {
		if d != nil && (path == "/" || strings.HasPrefix(d.path+"/", path+"/")) {
			return nil, fmt.Errorf("it leads to %s, so %w", path, errCovers)
		}
	}

	defer func() { _ = os.Remove(staging) }()
	if err := mountExt4(device, staging); err != nil {
		return nil, fmt.Errorf("it holds no usable ext4 filesystem: %w", err)
	}
	defer func() { warn(unix.Unmount(staging, unix.MNT_DETACH)) }()
	if err := grow(device, staging); err != nil {
		return nil, fmt.Errorf("grow its filesystem: %w", err)
	}
	folder := filepath.Join(staging, guestproto.VolumeFolder)
	if err := os.Mkdir(folder, 0o755); err != nil && !errors.Is(err, fs.ErrExist) {
		return nil, err
	}
	if err := mount(folder, path, "", unix.MS_BIND, ""); err != nil {
		return nil, err
	}
	// ext4 notes its mount point on the disk when a file is first opened. Left
	// to a command, that would make a mere read change the volume.
	if fd, err := unix.Open(path, unix.O_TMPFILE|unix.O_WRONLY|unix.O_CLOEXEC, 0o600); err == nil {
		_ = unix.Close(fd)
	}
	return openDisk(device, path)
}

package blockfile

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"strings"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/sandstate/sandstate/schemas"
)

const (
	fsName = "sandstate"

	maxWrite = 1 << 20
	// readAhead is small because the kernel reads this much around every page
	// fault, and a restored guest's faults are scattered.
	readAhead = 16 << 10
	// maxBackground is large because read-ahead and writeback share these
	// slots, and reads keep theirs while NATS is away.
	maxBackground = 8192
	// maxInflight bounds the requests taken from the kernel. Each write holds maxWrite bytes
	// until the overlay has it, while a read holds next to nothing as it waits for NATS.
	// The price is that the kernel's one queue then holds other files' requests too.
	maxInflight = 32 << 20

	helperTimeout = 5 * time.Second
)

// mount is the connection to the kernel.
//
// It mounts by itself and hands go-fuse the descriptor. The library would
// leave that inheritable, and a child that holds it keeps the mount of a dead
// server alive; it would also open a file of the mount from this process.
type mount struct {
	path   string
	device string // "major:minor"
}

func newMount(path string, fs *FS) (*mount, error) {
	path, err := prepare(path)
	if err != nil {
		return nil, err
	}
	fd, err := mountDirectly(path)
	if errors.Is(err, os.ErrPermission) {
		fd, err = mountByHelper(path)
	}
	if err != nil {
		return nil, err
	}
	m := &mount{path: path, device: deviceAt(path)}
	server, err := fuse.NewServer(newServer(fs), fmt.Sprintf("/dev/fd/%d", fd), &fuse.MountOptions{
		Name: fsName, MaxWrite: maxWrite, MaxReadAhead: readAhead, MaxBackground: maxBackground, MaxInflightRequestBytes: maxInflight,
		DisableXAttrs: true, DisableReadDirPlus: true, DisableSplice: true, ExplicitDataCacheControl: true,
		Logger: slog.NewLogLogger(fs.log.Handler(), slog.LevelDebug),
		PanicHandler: func(v any) fuse.Status {
			fs.log.Error("block file server panicked", "panic", v, "stack", string(debug.Stack()))
			for _, f := range fs.files() {
				f.fail(fmt.Errorf("server panicked: %v", v))
			}
			return fuse.EIO
		},
	})
	if err != nil {
		return nil, errors.Join(err, m.close())
	}
	go server.Serve()
	m.liftDirtyLimit(fs.log)
	return m, nil
}

// prepare returns the real path of an existing folder with none of our mounts on it.
func prepare(path string) (string, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return "", err
	}
	for errors.Is(unix.Statfs(path, new(unix.Statfs_t)), unix.ENOTCONN) {
		if err := unmount(path); err != nil {
			return "", fmt.Errorf("remove dead mount: %w", err)
		}
	}
	if err := os.MkdirAll(path, 0o700); err != nil {
		return "", err
	}
	if path, err = filepath.EvalSymlinks(path); err == nil && deviceAt(path) != "" {
		return "", schemas.Errorf(schemas.CodeConflict, "another host is using %s", path)
	}
	return path, err
}

func mountDirectly(path string) (int, error) {
	fd, err := unix.Open("/dev/fuse", unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return 0, fmt.Errorf("open /dev/fuse: %w", err)
	}
	options := fmt.Sprintf("fd=%d,rootmode=%o,user_id=%d,group_id=%d,max_read=%d",
		fd, unix.S_IFDIR, os.Geteuid(), os.Getegid(), maxWrite)
	if os.Geteuid() == 0 {
		options += ",allow_other" // for VMMs that are confined: see server.Lookup
	}
	if err := unix.Mount(fsName, path, "fuse."+fsName, unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOATIME, options); err != nil {
		return 0, errors.Join(err, unix.Close(fd))
	}
	return fd, nil
}

// mountByHelper has the setuid fusermount3 mount, and send back the descriptor.
func mountByHelper(path string) (int, error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return 0, err
	}
	theirs := os.NewFile(uintptr(pair[1]), "fusermount3")
	defer func() { _, _ = unix.Close(pair[0]), theirs.Close() }()
	options := fmt.Sprintf("fsname=%s,subtype=%s,noatime,max_read=%d", fsName, fsName, maxWrite)
	if err := fusermount(theirs, "-o", options, "--", path); err != nil {
		return 0, err
	}
	control := make([]byte, unix.CmsgSpace(4))
	_, n, _, _, err := unix.Recvmsg(pair[0], make([]byte, 1), control, unix.MSG_CMSG_CLOEXEC|unix.MSG_DONTWAIT)
	if err != nil {
		return 0, fmt.Errorf("hear from fusermount3: %w", err)
	}
	if messages, _ := unix.ParseSocketControlMessage(control[:n]); len(messages) == 1 {
		if fds, _ := unix.ParseUnixRights(&messages[0]); len(fds) == 1 {
			return fds[0], nil
		}
	}
	return 0, errors.New("fusermount3 sent no descriptor")
}

func fusermount(socket *os.File, args ...string) error {
	ctx, cancel := context.WithTimeout(context.Background(), helperTimeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, "fusermount3", args...)
	if socket != nil {
		cmd.ExtraFiles, cmd.Env = []*os.File{socket}, append(os.Environ(), "_FUSE_COMMFD=3")
	}
	return runChild(ctx, cmd)
}

// runChild runs cmd, but does not wait past ctx for one that cannot be killed.
func runChild(ctx context.Context, cmd *exec.Cmd) error {
	done := make(chan error, 1)
	go func() {
		out, err := cmd.CombinedOutput()
		if err != nil {
			err = fmt.Errorf("%s: %w: %s", filepath.Base(cmd.Path), err, bytes.TrimSpace(out))
		}
		done <- err
	}()
	select {
	case err := <-done:
		if err == nil || ctx.Err() == nil {
			return err
		}
	case <-ctx.Done():
	}
	return ctx.Err()
}

// deviceAt returns the device number of our mount at path, or "". A stat would
// be a call into the mount.
func deviceAt(path string) string {
	escaped := strings.NewReplacer(`\`, `\134`, " ", `\040`, "\t", `\011`, "\n", `\012`).Replace(path)
	table, _ := os.ReadFile("/proc/self/mountinfo")
	for line := range strings.Lines(string(table)) {
		if f := strings.Split(line, " "); len(f) > 4 && f[4] == escaped && strings.Contains(line, " - fuse."+fsName+" ") {
			return f[2]
		}
	}
	return ""
}

// liftDirtyLimit gives the mount the same share of dirty pages as a disk. FUSE
// gets a hundredth of that, which would throttle a guest that fills its RAM.
func (m *mount) liftDirtyLimit(log *slog.Logger) {
	dir := filepath.Join("/sys/class/bdi", m.device)
	if err := writeControl(filepath.Join(dir, "max_ratio"), "100"); err != nil {
		log.Info("cannot lift the dirty limit of FUSE, so guests that write much memory are slower", "error", err)
	}
	_ = writeControl(filepath.Join(dir, "strict_limit"), "0") // since Linux 6.2
}

func writeControl(path, value string) error {
	f, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = f.WriteString(value)
	return errors.Join(err, f.Close())
}

// close unmounts. Serving ends at once for root, whose unmount also breaks the
// connection, and otherwise when the last user lets go.
func (m *mount) close() error {
	if deviceAt(m.path) != m.device {
		return nil // someone else has unmounted it
	}
	return unmount(m.path)
}

func unmount(path string) error {
	err := unix.Unmount(path, unix.MNT_FORCE|unix.MNT_DETACH)
	if errors.Is(err, os.ErrPermission) {
		return fusermount(nil, "-u", "-z", "--", path)
	}
	return err
}

package tools

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

const (
	fsckPath = "/e2fsck"
	// MaxReport is the most that [Check] prints.
	MaxReport = 4 << 10
)

// checkDisk leaves the journal to the kernel, because an e2fsck that may write
// also mends what it finds in the superblock and the group descriptors.
func checkDisk(device string) error {
	if unix.Access(fsckPath, unix.X_OK) != nil {
		return exit{errors.New("its initrd was built without e2fsck"), ExitMissing}
	}
	const target = "/checked"
	mountErr := mount(device, target)
	if mountErr == nil {
		if err := unix.Unmount(target, 0); err != nil {
			return fmt.Errorf("unmount %s: %w", device, err)
		}
	} else if _, damaged := errors.AsType[exit](mountErr); !damaged {
		return mountErr
	}
	report, code, err := fsck(device)
	if err != nil || code == 0 && mountErr == nil {
		return err
	}
	// The device's name means nothing outside this machine.
	report = bytes.ReplaceAll(report, []byte(device), []byte("disk"))
	if _, err := os.Stdout.Write(report); err != nil || mountErr != nil {
		return errors.Join(err, mountErr)
	}
	return exit{errors.New("e2fsck found errors"), ExitDamaged}
}

// fsck returns the start of what a full, read-only e2fsck prints, and its exit code.
func fsck(device string) (report []byte, code int, err error) {
	r, w, err := os.Pipe()
	if err != nil {
		return nil, 0, err
	}
	defer func() { _ = r.Close() }()
	process, err := os.StartProcess(fsckPath, []string{"e2fsck", "-f", "-n", device},
		&os.ProcAttr{Env: []string{"LC_ALL=C", "TZ=UTC"}, Files: []*os.File{os.Stdin, w, w}})
	_ = w.Close()
	if err != nil {
		return nil, 0, err
	}
	report, readErr := io.ReadAll(io.LimitReader(r, MaxReport))
	_, drainErr := io.Copy(io.Discard, r)
	state, err := process.Wait()
	if err := errors.Join(readErr, drainErr, err); err != nil {
		return nil, 0, err
	}
	// Up to 15 the code is about the filesystem. Beyond, it is about e2fsck.
	if code = state.ExitCode(); code < 0 || code > 15 {
		return nil, 0, fmt.Errorf("e2fsck did not finish: %v", state)
	}
	return report, code, nil
}

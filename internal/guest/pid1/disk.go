package pid1

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/sandstate/sandstate/internal/guestproto"
)

// dueDrift is how far a disk's drift may move before a trim is due.
const dueDrift = 1 << 20

// disk is a mounted filesystem. Its open folders keep it alive and within
// reach, even if a command covers or detaches its mount.
type disk struct {
	path string
	// syncfs reports a failed write once to each open file, so a survey has its own.
	forSync, forSurvey *os.File
	stat               *os.File // the device's counters

	mu sync.Mutex
	// drift is the bytes written since the boot less the bytes in use, at the
	// latest flush. Storing new data leaves it as it is, and freeing raises it,
	// also if that data was written a moment ago. So does overwriting, which
	// costs a look in vain. Preallocating lowers it and may hide a rise, so a
	// move either way counts.
	drift int64
	// looked is the drift when the latest pass began, if there has been one.
	looked *int64
}

func openDisk(device, path string) (*disk, error) {
	forSync, err1 := os.Open(path)
	forSurvey, err2 := os.Open(path)
	stat, err3 := os.Open(filepath.Join("/sys/block", filepath.Base(device), "stat"))
	return &disk{path: path, forSync: forSync, forSurvey: forSurvey, stat: stat}, errors.Join(err1, err2, err3)
}

func (m *Machine) mounted() [1 + guestproto.MaxVolumes]*disk {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.disks
}

// Sync flushes every disk, whichever of them fail.
func (m *Machine) Sync() (guestproto.Survey, error) {
	return m.flush(func(d *disk) *os.File { return d.forSync })
}

// Survey is a Sync that leaves a failed write for Sync to report too.
func (m *Machine) Survey() (guestproto.Survey, error) {
	return m.flush(func(d *disk) *os.File { return d.forSurvey })
}

func (m *Machine) flush(through func(*disk) *os.File) (survey guestproto.Survey, failures error) {
	for n, d := range m.mounted() {
		if d == nil {
			continue
		}
		due, err := d.flush(through(d))
		switch {
		case err != nil && n == 0:
			failures = fmt.Errorf("sync the root disk: %w", err)
		case err != nil:
			failures = errors.Join(failures, fmt.Errorf("sync the volume on %s: %w", d.path, err))
		case due:
			survey.Due |= 1 << n
		}
	}
	if m.memory.due() {
		survey.Due |= 1 << guestproto.Memory
	}
	return survey, failures
}

// flush uses syncfs, which unlike sync reports a failed write. It reports
// whether a trim is due.
func (d *disk) flush(folder *os.File) (due bool, err error) {
	// Use is read first, since only what was freed before the flush is sure to
	// be listed as free after it. It includes what is not yet written.
	var fs unix.Statfs_t
	statErr := unix.Fstatfs(int(folder.Fd()), &fs)
	if err := unix.Syncfs(int(folder.Fd())); err != nil {
		return false, err
	}
	written, err := d.written()
	if statErr != nil || err != nil {
		return false, nil // the data is safe, which is all that a sync promises
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.drift = written - int64(fs.Blocks-fs.Bfree)*fs.Bsize
	return d.looked == nil || max(d.drift-*d.looked, *d.looked-d.drift) >= dueDrift, nil
}

// written returns the bytes written to the device since the boot.
func (d *disk) written() (int64, error) {
	const sectorsWritten, sectorSize = 6, 512
	var line [256]byte
	n, err := d.stat.ReadAt(line[:], 0)
	fields := bytes.Fields(line[:n])
	if len(fields) <= sectorsWritten {
		return 0, errors.Join(err, io.ErrUnexpectedEOF)
	}
	sectors, err := strconv.ParseInt(string(fields[sectorsWritten]), 10, 64)
	return sectors * sectorSize, err
}

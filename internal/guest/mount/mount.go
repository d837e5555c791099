// Package mount shows drives to a guest's programs, as FUSE filesystems.
//
// Names and attributes are the host's to know, and every path is looked up there. What
// is written stays in the guest, and so in its snapshots, until a close or an fsync
// commits it as a new version of the file.
package mount

import (
	"context"
	"fmt"
	"io"
	"log"
	"maps"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/sandstate/sandstate/internal/guestproto"
)

const (
	// maxRequest is the most that the kernel reads or writes at once.
	maxRequest = 1 << 20
	readAhead  = 2 * maxRequest
	// patience is how long the agent's own work waits for a drive. What is left goes on
	// in the background.
	patience = 5 * time.Second
)

// Caller gets a host's reply, however long that takes.
type Caller func(guestproto.DriveCall) guestproto.DriveReply

// Drives is all that a guest has mounted. It is safe for concurrent use.
type Drives struct {
	Call Caller
	// Spool is a folder for files without names, in which writes wait.
	Spool string

	window  atomic.Pointer[window]
	ledgers sync.Map // by the drive's name

	mu      sync.Mutex
	mounted map[guestproto.Drive]*FS
	// served also has those that are detached, while files are open on them.
	served []*FS
	epoch  uint64
}

func (d *Drives) all() []*FS {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Collect(maps.Values(d.mounted))
}

// UseWindow has large reads go through the device that find returns, unless they do already.
func (d *Drives) UseWindow(find func() string) {
	if d.window.Load() == nil {
		d.window.Store(openWindow(find()))
	}
}

// Set mounts and unmounts until it has just these. In a new epoch it also forgets what it
// knew of the drives, and takes its locks again. Only one Set runs at a time.
func (d *Drives) Set(drives []guestproto.Drive, epoch uint64) error {
	had := map[guestproto.Drive]bool{}
	for _, f := range d.all() {
		if had[f.drive] = slices.Contains(drives, f.drive); !had[f.drive] {
			_ = unix.Unmount(f.drive.Path, unix.MNT_DETACH) // files stay open, and work if the sandbox has the drive
			d.drop(f)
		}
	}
	if epoch != d.epoch {
		d.epoch = epoch
		each(d.all(), (*FS).wake)
	}
	for _, drive := range drives {
		if had[drive] {
			continue
		}
		if err := d.mount(drive); err != nil {
			return guestproto.Errorf(guestproto.CodeInvalid, "cannot mount drive %q on %s (`set --remove-drive` does without it): %v", drive.Name, drive.Path, err)
		}
	}
	return nil
}

func (d *Drives) drop(f *FS) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.mounted[f.drive] == f {
		delete(d.mounted, f.drive)
	}
}

func (d *Drives) mount(drive guestproto.Drive) error {
	if err := os.MkdirAll(drive.Path, 0o755); err != nil {
		return err
	}
	f := d.newFS(drive)
	server, err := fuse.NewServer(f, drive.Path, &fuse.MountOptions{
		FsName: drive.Name, Name: "sandstate", DirectMountStrict: true, DirectMountFlags: unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOATIME,
		AllowOther: true, Options: []string{"default_permissions"}, EnableLocks: true, MaxWrite: maxRequest, MaxReadAhead: readAhead,
		DisableXAttrs: true, DisableReadDirPlus: true, DisableSplice: true, Logger: log.New(io.Discard, "", 0),
	})
	if err != nil {
		return err
	}
	f.server = server
	d.mu.Lock()
	if d.mounted == nil {
		d.mounted = map[guestproto.Drive]*FS{}
	}
	d.mounted[drive], d.served = f, append(d.served, f)
	d.mu.Unlock()
	go func() {
		server.Serve()
		d.drop(f) // after a command's umount, the next Set mounts it again
		d.mu.Lock()
		defer d.mu.Unlock()
		d.served = slices.DeleteFunc(d.served, func(other *FS) bool { return other == f })
	}()
	go f.relock()
	if err := server.WaitMount(); err != nil {
		return err
	}
	// The mount's own option can only lower this. Every request is a round trip to the host.
	var stat unix.Stat_t
	if unix.Stat(drive.Path, &stat) == nil {
		_ = os.WriteFile(fmt.Sprintf("/sys/class/bdi/%d:%d/read_ahead_kb", unix.Major(stat.Dev), unix.Minor(stat.Dev)), fmt.Append(nil, readAhead>>10), 0)
	}
	return nil
}

// each runs do on every drive at once, and waits for no longer than its patience.
func each(all []*FS, do func(*FS)) {
	if len(all) == 0 {
		return
	}
	ctx, done := context.WithTimeout(context.Background(), patience)
	go func() {
		defer done()
		var running sync.WaitGroup
		for _, f := range all {
			running.Go(func() { do(f) })
		}
		running.Wait()
	}()
	<-ctx.Done()
}

// Flush commits what has been written to files that are still open. A failure is left
// for their close to report.
func (d *Drives) Flush() {
	d.mu.Lock()
	served := slices.Clone(d.served)
	d.mu.Unlock()
	each(served, (*FS).flushAll)
}

// Refresh has the next look at any path go to the host.
func (d *Drives) Refresh() {
	for _, f := range d.all() {
		f.doubt()
	}
}

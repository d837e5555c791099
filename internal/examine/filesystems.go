package examine

import (
	"context"
	"fmt"
	"io"
	"strings"

	"github.com/sandstate/sandstate/internal/guest/pid1/tools"
	"github.com/sandstate/sandstate/internal/guestproto"
	"github.com/sandstate/sandstate/internal/manifest"
	"github.com/sandstate/sandstate/internal/vm"
	"github.com/sandstate/sandstate/schemas"
)

// maxDisks is a root disk and its volumes.
const maxDisks = 1 + guestproto.MaxVolumes

// Problem is a disk whose filesystem is not sound.
type Problem struct {
	// Disk is an index into the manifest's disks.
	Disk int
	// Report is a line that sums it up, and then the first 4 KiB of e2fsck's
	// words. Its only control character is the newline.
	Report string
}

// Filesystems replays the journal of each disk of m, as a boot would, and runs
// a full check that mends nothing. It returns the problems in the disks' order.
func Filesystems(ctx context.Context, l *vm.Launcher, m manifest.Manifest) ([]Problem, error) {
	if len(m.Disks) > maxDisks {
		return nil, schemas.Errorf(schemas.CodeInvalid, "the snapshot has %d disks, and at most %d can be checked", len(m.Disks), maxDisks)
	}
	var problems []Problem
	err := withWorkshop(ctx, l, m, m.Disks, func(ctx context.Context, w *workshop) error {
		for disk := range m.Disks {
			report, err := w.check(ctx, disk)
			if err != nil {
				return err
			}
			if report != "" {
				problems = append(problems, Problem{Disk: disk, Report: report})
			}
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return problems, nil
}

// check returns "" for a sound filesystem.
func (w *workshop) check(ctx context.Context, disk int) (string, error) {
	r, err := w.start(ctx, tools.Check, diskArg(disk))
	if err != nil {
		return "", err
	}
	words, err := io.ReadAll(io.LimitReader(r, tools.MaxReport+1))
	if err != nil {
		return "", err
	}
	if len(words) > tools.MaxReport {
		return "", fmt.Errorf("the guest's report on disk %d is too long", disk)
	}
	damage, err := r.verdict()
	if damage == "" {
		return "", err
	}
	return strings.TrimSpace(damage + "\n" + printable(words)), nil
}

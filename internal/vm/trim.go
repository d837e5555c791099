package vm

import (
	"context"
	"errors"
	"time"

	"github.com/sandstate/sandstate/internal/blockfile"
	"github.com/sandstate/sandstate/internal/guestproto"
	"github.com/sandstate/sandstate/schemas"
)

const (
	// leastTrim is the least data that is worth a change to a file.
	leastTrim = 1 << 20
	// dueWritten is how much of the memory may change before a look at it is due.
	// The guest does not notice memory that was taken and freed between two syncs.
	dueWritten = 48 << 20
	// trimSilence is how long a trim waits for a guest that answers nothing.
	trimSilence = 3 * time.Second
	// trimPatience bounds a trim. Nearly all of a long one is the writing out of
	// the guest's caches, which the next Sync is then spared.
	trimPatience = 15 * time.Second
)

var errTrimSlow = schemas.Errorf(schemas.CodeUnavailable, "the guest did not list its free space in %v", trimPatience)

// TrimDue reports whether, as of the latest Sync, a Trim may find something. It
// costs nothing.
func (v *VM) TrimDue() bool {
	if !v.Guest.CanTrim() {
		return false
	}
	for n, disk := range v.disks {
		if v.due(n, disk) {
			return true
		}
	}
	return v.due(guestproto.Memory, v.memory)
}

func (v *VM) due(n int, f *blockfile.File) bool {
	return v.Guest.TrimDue(n) || f.TrimUnfinished() || n == guestproto.Memory && f.WrittenSinceTrim() >= dueWritten
}

// Trim makes zeros, which take no storage, of the disk blocks and the memory
// that a running guest has freed. The guest only lists them and is never held
// up, so an error does no harm, and the next Trim carries on. A file with little
// to gain is left as it is. An agent that is too old to list them is no error.
func (v *VM) Trim(ctx context.Context) error { return v.trimPatiently(ctx, true) }

// TrimDisks is Trim for a capture that leaves the memory out.
func (v *VM) TrimDisks(ctx context.Context) error { return v.trimPatiently(ctx, false) }

func (v *VM) trimPatiently(ctx context.Context, memory bool) error {
	ctx, stop := v.launcher.Fence.WithTimeout(ctx, trimPatience, errTrimSlow)
	defer stop()
	ctx, giveUp := context.WithCancelCause(ctx)
	defer giveUp(nil)
	go v.heed(ctx, giveUp)
	err := v.trim(ctx, memory)
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

// heed calls giveUp once the guest has been silent for trimSilence.
func (v *VM) heed(ctx context.Context, giveUp context.CancelCauseFunc) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(time.Second / 2):
		}
		pingCtx, cancel := v.launcher.Fence.WithTimeout(ctx, trimSilence, ErrHung)
		if v.Guest.Ping(pingCtx) != nil {
			giveUp(ErrHung)
		}
		cancel()
	}
}

func (v *VM) trim(ctx context.Context, memory bool) (failures error) {
	// This comes first because a block is free only once its release is
	// committed, and because blocks that are written during a trim are spared.
	if err := v.Guest.Survey(ctx); !v.Guest.CanTrim() {
		return nil
	} else if err != nil {
		return err
	}
	for n, disk := range v.disks {
		failures = errors.Join(failures, v.trimFile(ctx, n, disk))
	}
	if !memory {
		return failures
	}
	// Pages that are still dirty would be written over the zeros.
	if err := blockfile.Flush(ctx, v.memory); err != nil {
		return errors.Join(failures, err)
	}
	return errors.Join(failures, v.trimFile(ctx, guestproto.Memory, v.memory))
}

func (v *VM) trimFile(ctx context.Context, n int, f *blockfile.File) error {
	if !v.due(n, f) {
		return nil
	}
	return f.Trim(ctx, leastTrim, func(ctx context.Context, within blockfile.Extent) ([]blockfile.Extent, int64, error) {
		result, err := v.Guest.Free(ctx, guestproto.FreeRequest{Disk: n, From: within.From, To: within.To, Size: f.Size(), First: within.From == 0})
		free := make([]blockfile.Extent, len(result.Free))
		for i, e := range result.Free {
			free[i] = blockfile.Extent(e)
		}
		return free, result.Next, err
	})
}

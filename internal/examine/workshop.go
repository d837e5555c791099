package examine

import (
	"context"
	"strconv"
	"time"

	"github.com/sandstate/sandstate/internal/guest/pid1/tools"
	"github.com/sandstate/sandstate/internal/guestproto"
	"github.com/sandstate/sandstate/internal/manifest"
	"github.com/sandstate/sandstate/internal/vm"
	"github.com/sandstate/sandstate/objectstore"
	"github.com/sandstate/sandstate/schemas"
)

const mib = 1 << 20

// workshop is a guest that runs the programs of package tools.
type workshop struct {
	launcher *vm.Launcher
	vm       *vm.VM
	runs     int
}

// diskArg names the nth of a workshop's disks to a tool. The initrd comes before them.
func diskArg(n int) string { return strconv.Itoa(1 + n) }

// withWorkshop boots the kernel and the initrd of boot with the given disks.
func withWorkshop(ctx context.Context, l *vm.Launcher, boot manifest.Manifest, disks []objectstore.Blob, use func(context.Context, *workshop) error) error {
	if err := checkInitrd(ctx, l, boot.Initrd); err != nil {
		return err
	}
	m := manifest.Manifest{Kernel: boot.Kernel, Initrd: boot.Initrd}
	var largest, total int64
	for _, disk := range append([]objectstore.Blob{boot.Initrd}, disks...) {
		disk.Size = max(mib, (disk.Size+mib-1)/mib*mib) // a device has whole sectors, and some
		m.Disks = append(m.Disks, disk)
		largest, total = max(largest, disk.Size), total+disk.Size
	}
	// What e2fsck needs grows with the filesystem: this is a MiB for each GiB.
	spec := schemas.Spec{CPUs: 1, Memory: schemas.Size(min(256+largest>>30, 2048) * mib)}
	init := guestproto.Init{UID: "examine", Epoch: 1}
	return with(ctx, l, spec, m, true, init, func(ctx context.Context, v *vm.VM) error {
		// Tools are given time while they make progress, but a guest can feign that.
		limit := min(10*time.Minute+time.Duration(total/mib)*time.Second/4, 2*time.Hour)
		ctx, cancel := l.Fence.WithTimeout(ctx, limit, schemas.Errorf(schemas.CodeUnavailable, "the disks were not examined in %v", limit))
		defer cancel()
		return use(ctx, &workshop{launcher: l, vm: v})
	})
}

func checkInitrd(ctx context.Context, l *vm.Launcher, initrd objectstore.Blob) error {
	return within(ctx, l, loadPatience, "the initrd did not load", func(ctx context.Context) error {
		stack, err := l.Store.OpenBlob(ctx, initrd)
		if err != nil {
			return err
		}
		head := make([]byte, min(initrd.Size, tools.HeaderSize))
		if err := stack.Read(ctx, head, 0); err != nil || tools.Offered(head) {
			return err
		}
		return lacksTool("its guest agent is too old")
	})
}

func lacksTool(why string) error {
	return schemas.Errorf(schemas.CodeIncompatible,
		"this snapshot cannot be examined: %s (sandboxes made after a new `sandstate setup` and `sandstate init` can)", why)
}

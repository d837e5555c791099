package tools

import (
	"bufio"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/sandstate/sandstate/internal/guest/compare"
)

func compareDisks(before, after string, progress func()) error {
	trees := compare.Trees{Progress: progress}
	var devices []*os.File
	for _, side := range []struct {
		device, name string
		root         *string
	}{{before, "older", &trees.Before}, {after, "newer", &trees.After}} {
		if side.device == "" {
			continue
		}
		*side.root = "/" + side.name
		if err := mount(side.device, *side.root); err != nil {
			return fmt.Errorf("the %s disk: %w", side.name, err)
		}
		device, err := os.Open(side.device)
		if err != nil {
			return err
		}
		defer func() { _ = device.Close() }()
		// Beyond the inodes in use lie megabytes of empty table.
		_ = unix.Fadvise(int(device.Fd()), 0, 0, unix.FADV_RANDOM)
		devices = append(devices, device)
	}
	if len(devices) == 2 {
		trees.Untouched = compare.SameInodes(devices[0], devices[1])
	}
	out := bufio.NewWriterSize(os.Stdout, 64<<10)
	walkErr := watchExt4(func() error { return trees.Walk(compare.Encode(out)) })
	if err := out.Flush(); err != nil || walkErr == nil {
		return err
	}
	return blame(walkErr)
}

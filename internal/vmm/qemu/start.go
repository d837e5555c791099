package qemu

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"

	"github.com/sandstate/sandstate/internal/vmm"
	"github.com/sandstate/sandstate/internal/vmm/process"
	"github.com/sandstate/sandstate/schemas"
)

// Start implements [vmm.Driver].
func (d *Driver) Start(ctx context.Context, cfg vmm.Config) (vmm.Machine, error) {
	m, err := d.start(ctx, cfg, "quiet")
	if err != nil {
		return nil, err
	}
	return m, nil
}

func (d *Driver) start(ctx context.Context, cfg vmm.Config, kernelArgs string) (*machine, error) {
	if err := check(cfg); err != nil {
		return nil, err
	}
	args := d.machineArgs(cfg)
	if len(cfg.State) > 0 {
		args = append(args, "-incoming", "defer")
	} else {
		args = append(args, d.bootArgs(cfg, kernelArgs)...)
	}
	conn, theirs, err := socketPair()
	if err != nil {
		return nil, err
	}
	cmd := exec.Command(d.program, args...)
	cmd.ExtraFiles = []*os.File{theirs}
	proc, err := process.Start(cmd)
	_ = theirs.Close()
	if err != nil {
		return nil, errors.Join(fmt.Errorf("start qemu: %w", err), conn.Close())
	}

	m := newMachine(proc, newMonitor(conn), channelPath(cfg.Dir))
	err = m.do(ctx, func() error {
		if err := m.negotiate(); err != nil || len(cfg.State) == 0 {
			return err
		}
		return m.load(cfg.State)
	})
	if err != nil {
		m.Kill()
		return nil, err
	}
	return m, nil
}

func check(cfg vmm.Config) error {
	const maxSocketPath = 107
	switch {
	case cfg.CPUs < 1:
		return schemas.Errorf(schemas.CodeInvalid, "a machine needs at least one CPU")
	case cfg.MemorySize <= 0 || cfg.MemorySize%(1<<20) != 0:
		return schemas.Errorf(schemas.CodeInvalid, "memory must be a whole number of MiB, not %d bytes", cfg.MemorySize)
	case cfg.Dir == "" || cfg.Memory == "":
		return schemas.Errorf(schemas.CodeInvalid, "a machine needs a folder and a memory file")
	case len(cfg.State) == 0 && (cfg.Kernel == "" || cfg.Initrd == ""):
		return schemas.Errorf(schemas.CodeInvalid, "a boot needs a kernel and an initrd")
	case len(channelPath(cfg.Dir)) > maxSocketPath:
		return schemas.Errorf(schemas.CodeInvalid, "the path %s is too long for a socket: use a folder with a shorter path", channelPath(cfg.Dir))
	}
	return nil
}

package qemu

import (
	"context"
	"errors"
	"fmt"

	"github.com/sandstate/sandstate/internal/vmm"
)

// Start implements [vmm.Driver].
func (d *Driver) Start(ctx context.Context, cfg vmm.Config) (vmm.Machine, error) {
	return d.start(ctx, cfg, "quiet")
}

func (d *Driver) start(ctx context.Context, cfg vmm.Config, kernelArgs string) (vmm.Machine, error) {
	if err := cfg.Check(channelPath(cfg.Dir)); err != nil {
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
	proc, err := d.spawn(cfg.Dir, args, theirs)
	_ = theirs.Close()
	if err != nil {
		return nil, errors.Join(fmt.Errorf("start qemu: %w", err), conn.Close())
	}

	m := newMachine(proc, newMonitor(conn), channelPath(cfg.Dir))
	err = m.Do(ctx, func() error {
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

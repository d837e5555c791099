package firecracker

import (
	"context"
	"fmt"
	"path/filepath"
	"time"

	"github.com/sandstate/sandstate/internal/vmm"
	"github.com/sandstate/sandstate/schemas"
)

const (
	maxCPUs = 32
	// poll is the pause between tries of a socket that nobody listens on yet.
	poll = time.Millisecond
)

// Start implements [vmm.Driver].
func (d *Driver) Start(ctx context.Context, cfg vmm.Config) (vmm.Machine, error) {
	return d.start(ctx, cfg, "quiet")
}

func (d *Driver) start(ctx context.Context, cfg vmm.Config, kernelArgs string) (vmm.Machine, error) {
	if err := cfg.Check(filepath.Join(cfg.Dir, vsockSocket)); err != nil {
		return nil, err
	}
	if cfg.CPUs > maxCPUs {
		return nil, schemas.Errorf(schemas.CodeInvalid, "Firecracker runs guests of at most %d CPUs, not %d", maxCPUs, cfg.CPUs)
	}
	c, err := d.spawn(cfg)
	if err != nil {
		return nil, fmt.Errorf("start firecracker: %w", err)
	}
	m := newMachine(c, d.release)
	err = m.do(ctx, func() error {
		if err := m.awaitAPI(); err != nil {
			return err
		}
		if len(cfg.State) > 0 {
			return m.load(cfg)
		}
		return m.configure(cfg, kernelArgs)
	})
	if err != nil {
		m.Kill()
		return nil, err
	}
	return m, nil
}

func (d *Driver) spawn(cfg vmm.Config) (*child, error) {
	files, err := layOut(cfg)
	if err != nil {
		return nil, err
	}
	if d.jailer != nil {
		return d.jailer.spawn(cfg, files)
	}
	return spawnUnjailed(d.release.Program, cfg.Dir, files)
}

func (m *machine) awaitAPI() error {
	for {
		if conn, err := m.dial(context.Background(), apiSocket); err == nil {
			return conn.Close()
		}
		select {
		case <-m.Done():
			return m.Err()
		case <-time.After(poll):
		}
	}
}

// configure prepares a boot. Its errors name the host's paths, which the VMM
// does not know.
func (m *machine) configure(cfg vmm.Config, kernelArgs string) error {
	if err := m.api.putMachine(cfg.CPUs, cfg.MemorySize); err != nil {
		return fmt.Errorf("size the machine: %w", err)
	}
	if err := m.api.putBootSource(kernelArgs + " " + bootArgs()); err != nil {
		return fmt.Errorf("open %s and %s: %w", cfg.Kernel, cfg.Initrd, err)
	}
	for i, disk := range cfg.Disks {
		if err := m.api.putDrive(diskFile(i)); err != nil {
			return fmt.Errorf("attach %s: %w", disk, err)
		}
	}
	if err := m.api.putVsock(); err != nil {
		return fmt.Errorf("add vsock: %w", err)
	}
	return nil
}

func (m *machine) load(cfg vmm.Config) error {
	// Mapping the file that Save writes is safe while nobody else maps it: Save
	// writes there only what this VMM already sees.
	memory := memoryFile
	if cfg.SavedMemory != "" {
		memory = savedMemoryFile
	}
	if err := m.api.loadSnapshot(memory); err != nil {
		return fmt.Errorf("load device state: %w", err)
	}
	m.state, m.saved = paused, cfg.State
	return nil
}

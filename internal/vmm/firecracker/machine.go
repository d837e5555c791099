package firecracker

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/firecracker-microvm/firecracker-go-sdk/client/models"

	"github.com/sandstate/sandstate/internal/vmm/process"
)

// lastGasp is how long a VMM that has hung up may take to exit by itself.
const lastGasp = time.Second

type runState int

const (
	unstarted runState = iota // Firecracker cannot boot into a pause
	running
	paused
)

// machine implements vmm.Machine.
type machine struct {
	*child
	release Release
	api     *api
	channel channel

	// Only the operation in progress uses these. The state is exact, and so no
	// request is ever repeated: on some releases a second resume hangs vsock.
	state runState
	// saved is the device state, for as long as the guest has not run since.
	saved []byte
	// forgetful means that Firecracker may have forgotten pages that it has not
	// written to the memory file.
	forgetful bool
}

func newMachine(c *child, release Release) *machine {
	m := &machine{child: c, release: release, channel: channel{opened: make(chan struct{})}}
	m.api = newAPI(func(ctx context.Context) (net.Conn, error) { return c.dial(ctx, apiSocket) })
	go func() {
		<-m.Done()
		m.api.close()
		m.channel.shut()
	}()
	return m
}

// do is Process.Do, but leaves the jail the time to pass on why a VMM exited.
func (m *machine) do(ctx context.Context, op func() error) error {
	return m.Do(ctx, func() error {
		err := op()
		if errors.Is(err, process.ErrHungUp) {
			select {
			case <-m.Done():
			case <-time.After(lastGasp):
				m.Abort(err)
			}
		}
		return err
	})
}

func (m *machine) Freeze(ctx context.Context) error { return m.do(ctx, m.freeze) }

func (m *machine) freeze() error {
	if m.state != running {
		return nil
	}
	if err := m.api.setState(models.VMStatePaused); err != nil {
		return m.lose("pause", err)
	}
	m.state = paused
	return nil
}

func (m *machine) Thaw(ctx context.Context) error { return m.do(ctx, m.thaw) }

func (m *machine) thaw() error {
	switch m.state {
	case unstarted:
		if err := m.api.startInstance(); err != nil {
			return m.lose("boot", err)
		}
	case paused:
		if m.release.resumeNeedsSnapshot() {
			if err := m.snapshot(); err != nil {
				return err
			}
		}
		if err := m.api.setState(models.VMStateResumed); err != nil {
			return m.lose("resume", err)
		}
	}
	m.state, m.saved = running, nil
	m.channel.open()
	return nil
}

// lose ends a VMM that failed to change its state, since some of its CPUs may
// have changed theirs.
func (m *machine) lose(doing string, err error) error {
	err = fmt.Errorf("%s: %w", doing, err)
	if !errors.Is(err, process.ErrHungUp) {
		m.Abort(err)
	}
	return err
}

func (m *machine) Save(ctx context.Context) ([]byte, error) {
	var state []byte
	err := m.do(ctx, func() error {
		switch m.state {
		case running:
			return errors.New("save: the machine is not frozen")
		case unstarted:
			if err := m.thaw(); err != nil {
				return err
			}
			if err := m.freeze(); err != nil {
				return err
			}
		}
		err := m.snapshot()
		state = bytes.Clone(m.saved)
		return err
	})
	if err != nil {
		return nil, err
	}
	return state, nil
}

// snapshot brings the memory file and m.saved up to date. A Diff resets the
// record of changed pages, and may do so even if it fails.
func (m *machine) snapshot() (err error) {
	if m.saved != nil {
		return nil
	}
	kind := models.SnapshotCreateParamsSnapshotTypeDiff
	if m.forgetful {
		kind = models.SnapshotCreateParamsSnapshotTypeFull
	}
	m.channel.shut()
	err = m.api.createSnapshot(kind)
	if m.forgetful = err != nil; m.forgetful {
		return fmt.Errorf("create a snapshot: %w", err)
	}
	state, err := m.readState()
	if err != nil {
		return fmt.Errorf("read the device state: %w", err)
	}
	m.saved = state
	return nil
}

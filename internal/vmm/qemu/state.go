package qemu

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
)

// negotiate opens the monitor, and has migrations leave the shared RAM out.
func (m *machine) negotiate() error {
	if err := m.monitor.call("qmp_capabilities", nil, nil); err != nil {
		return err
	}
	return m.monitor.call("migrate-set-capabilities", object{"capabilities": []object{
		{"capability": "x-ignore-shared", "state": true},
		{"capability": "events", "state": true},
	}}, nil)
}

func (m *machine) Save(ctx context.Context) ([]byte, error) {
	var state []byte
	err := m.Do(ctx, func() (err error) {
		var status struct{ Status string }
		if err := m.monitor.call("query-status", nil, &status); err != nil {
			return err
		}
		// QEMU migrates only once until the guest has run again.
		if m.saved == nil {
			m.saved, err = m.migrate(status.Status)
		}
		state = bytes.Clone(m.saved)
		return err
	})
	if err != nil {
		return nil, err
	}
	return state, nil
}

// migrate reads the device state of a machine in the given run state.
func (m *machine) migrate(runState string) ([]byte, error) {
	switch runState {
	case "running":
		return nil, errors.New("save: the machine is not frozen")
	case "postmigrate":
		// A migration failed, and the only way out of this state is to run.
		if err := errors.Join(m.monitor.call("cont", nil, nil), m.monitor.call("stop", nil, nil)); err != nil {
			return nil, err
		}
	}
	stream, err := m.monitor.stream()
	if err != nil {
		return nil, err
	}
	defer func() { _ = stream.Close() }()
	if err := m.monitor.call("migrate", object{"uri": streamURI}, nil); err != nil {
		return nil, err
	}
	// The stream's end is the signal to wait for: QEMU closes it last of all,
	// while the "completed" event comes before it would accept a "cont".
	state, readErr := io.ReadAll(stream)
	var outcome struct {
		Status string
		Cause  string `json:"error-desc"`
	}
	if err := errors.Join(m.monitor.call("query-migrate", nil, &outcome), readErr); err != nil {
		return nil, err
	}
	if outcome.Status != "completed" {
		return nil, fmt.Errorf("save device state: %s: %s", outcome.Status, outcome.Cause)
	}
	return state, nil
}

// load feeds saved state to a QEMU that was started to wait for it.
func (m *machine) load(state []byte) error {
	stream, err := m.monitor.stream()
	if err != nil {
		return err
	}
	defer func() { _ = stream.Close() }()
	if err := m.monitor.call("migrate-incoming", object{"uri": streamURI}, nil); err != nil {
		return err
	}
	// QEMU may hang up before a trailer that it does not need, so the outcome
	// is its event, not these errors. The half-close ends a state that is cut short.
	_, _ = stream.Write(state)
	_ = stream.CloseWrite()
	select {
	case status := <-m.loaded:
		if status == "completed" {
			m.saved = bytes.Clone(state)
			return nil
		}
	case <-m.monitor.closed:
	}
	<-m.Done() // QEMU says what it could not load, and exits
	return fmt.Errorf("load device state: %w", m.Err())
}

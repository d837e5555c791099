package qemu

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"

	"golang.org/x/sys/unix"

	"github.com/sandstate/sandstate/internal/vmm/process"
)

// monitor speaks QMP, one command at a time. A call ends only with its reply
// or with QEMU's exit, so replies never fall out of step.
type monitor struct {
	conn    *net.UnixConn
	replies chan message
	closed  chan struct{}
}

type message struct {
	Return json.RawMessage
	Error  *struct{ Desc string }
	Event  string
	Data   struct{ Status, Device, Operation, Reason string }
}

type object = map[string]any

// socketPair returns two connected ends, one for here and one for QEMU.
func socketPair() (*net.UnixConn, *os.File, error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, fmt.Errorf("socketpair: %w", err)
	}
	ours, theirs := os.NewFile(uintptr(fds[0]), "ours"), os.NewFile(uintptr(fds[1]), "theirs")
	defer func() { _ = ours.Close() }()
	conn, err := net.FileConn(ours)
	if err != nil {
		return nil, nil, errors.Join(err, theirs.Close())
	}
	return conn.(*net.UnixConn), theirs, nil
}

func newMonitor(conn *net.UnixConn) *monitor {
	return &monitor{conn: conn, replies: make(chan message, 1), closed: make(chan struct{})}
}

// read delivers replies and events until QEMU exits. onEvent must not block.
func (m *monitor) read(onEvent func(message)) {
	defer close(m.closed)
	defer func() { _ = m.conn.Close() }()
	for decoder := json.NewDecoder(m.conn); ; {
		var msg message
		// Events that are of no interest may give a field another type.
		if err := decoder.Decode(&msg); err != nil && !errors.As(err, new(*json.UnmarshalTypeError)) {
			return
		}
		switch {
		case msg.Event != "":
			onEvent(msg)
		case msg.Return != nil || msg.Error != nil:
			m.replies <- msg
		}
	}
}

// call runs a command, and decodes what it returns into result unless that is nil.
func (m *monitor) call(command string, args object, result any) error {
	return m.exchange(command, args, result, nil)
}

// stream returns one end of a socket whose other end QEMU knows as the URI streamURI.
func (m *monitor) stream() (*net.UnixConn, error) {
	ours, theirs, err := socketPair()
	if err != nil {
		return nil, err
	}
	defer func() { _ = theirs.Close() }()
	if err := m.exchange("getfd", object{"fdname": "state"}, nil, unix.UnixRights(int(theirs.Fd()))); err != nil {
		_ = ours.Close()
		return nil, err
	}
	return ours, nil
}

const streamURI = "fd:state"

func (m *monitor) exchange(command string, args object, result any, rights []byte) error {
	request, err := json.Marshal(struct {
		Execute   string `json:"execute"`
		Arguments object `json:"arguments,omitempty"`
	}{command, args})
	if err != nil {
		return err
	}
	if _, _, err := m.conn.WriteMsgUnix(request, rights, nil); err != nil {
		return process.ErrHungUp
	}
	select {
	case <-m.closed:
		return process.ErrHungUp
	case reply := <-m.replies:
		if reply.Error != nil {
			return fmt.Errorf("qemu %s: %s", command, reply.Error.Desc)
		}
		if result == nil {
			return nil
		}
		return json.Unmarshal(reply.Return, result)
	}
}

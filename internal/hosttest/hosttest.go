// Package hosttest answers commands on a real NATS server as a test scripts
// it, to show clients what a real host does only by accident.
package hosttest

import (
	"errors"
	"strings"
	"sync"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/internal/protocol"
	"github.com/sandstate/sandstate/schemas"
)

// ErrSilent makes a handler send no reply.
var ErrSilent = errors.New("no reply")

// Host serves the verbs that it has handlers for, one command at a time, and
// answers pings.
type Host struct {
	t    testing.TB
	conn *nats.Conn

	mu       sync.Mutex
	handlers map[string]func(*nats.Msg)
	received map[string][]*nats.Msg
}

// Start serves at url until the test ends or the host is killed.
func Start(t testing.TB, url string) *Host {
	conn, err := nats.Connect(url, nats.MaxReconnects(-1))
	require.NoError(t, err)
	t.Cleanup(conn.Close)
	h := &Host{t: t, conn: conn, handlers: map[string]func(*nats.Msg){}, received: map[string][]*nats.Msg{}}
	_, err = conn.Subscribe(schemas.PingSubject("*"), func(m *nats.Msg) { _ = m.Respond([]byte("{}")) })
	require.NoError(t, err)
	return h
}

// Serve starts to take commands, once the handlers are set.
func (h *Host) Serve() *Host {
	_, err := h.conn.QueueSubscribe("sandstate.cmd.>", schemas.Service, func(m *nats.Msg) {
		verb := m.Subject[strings.LastIndexByte(m.Subject, '.')+1:]
		h.mu.Lock()
		h.received[verb] = append(h.received[verb], m)
		handle := h.handlers[verb]
		h.mu.Unlock()
		if assert.NotNil(h.t, handle, "unexpected command %s", m.Subject) {
			handle(m)
		}
	})
	require.NoError(h.t, err)
	require.NoError(h.t, h.conn.Flush())
	return h
}

// Kill ends the host without a word.
func (h *Host) Kill() { h.conn.Close() }

// Received returns the commands of a verb so far.
func (h *Host) Received(verb string) []*nats.Msg {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.received[verb]
}

// Raw sets a handler that does its own replying.
func (h *Host) Raw(verb string, handle func(*nats.Msg)) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.handlers[verb] = handle
}

// On sets a handler, which gets the request checked and filled in as by a real
// host, and how many it has had before. A command that is sent again gets its
// first final answer, so a slow machine does not use up a script.
func On[Request, Reply any](h *Host, verb string, handle func(req Request, n int) (Reply, error)) {
	n, answered := 0, map[string][]byte{}
	h.Raw(verb, func(m *nats.Msg) {
		id := m.Header.Get(schemas.HeaderRequestID)
		if body, ok := answered[id]; ok {
			_ = m.Respond(body)
			return
		}
		var req Request
		var reply any
		err := protocol.Decode(m.Data, &req)
		if err == nil {
			err = protocol.Normalize(&req)
		}
		if err == nil {
			reply, err = handle(req, n)
			n++
		}
		if errors.Is(err, ErrSilent) {
			return
		} else if err != nil {
			reply = schemas.ErrorReply{Error: protocol.WireError(err)}
		}
		body, marshalErr := protocol.Marshal(reply)
		assert.NoError(h.t, marshalErr)
		if schemas.CodeOf(err) != schemas.CodeUnavailable {
			answered[id] = body
		}
		_ = m.Respond(body) // the client may be gone
	})
}

// Script answers a verb with each of replies in turn, and from then on with the
// last. A reply that is an error is sent as one.
func Script[Request any](h *Host, verb string, replies ...any) {
	On(h, verb, func(_ Request, n int) (any, error) {
		reply := replies[min(n, len(replies)-1)]
		err, _ := reply.(error)
		return reply, err
	})
}

// Running is a piece of the stdout of process p1, which ends at the offset end.
func Running(stdout string, end int64) schemas.Output {
	return schemas.Output{
		Process: schemas.Process{ID: "p1", State: schemas.ProcessRunning},
		Stdout:  stdout, Cursor: schemas.Cursor{Epoch: 1, Stdout: end},
	}
}

// Exited is the last such piece.
func Exited(stdout string, end int64, status int) schemas.Output {
	out := Running(stdout, end)
	out.State, out.ExitCode = schemas.ProcessExited, &status
	return out
}

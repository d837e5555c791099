package link

import (
	"context"
	"errors"
	"io"
	"sync"
)

// Handler answers a request, in a goroutine of its own. ctx ends when the host
// cancels the call or begins another session. The reply must fit MaxMessage.
type Handler func(ctx context.Context, request Message) Message

// Server is the guest's end of a link. It serves one session at a time.
type Server struct {
	handle Handler

	mu      sync.Mutex
	session *session // nil until a hello begins one
	calls   map[uint64]context.CancelFunc
	current *transport // the one that brought the latest hello
}

// transport is guarded by Server.mu.
type transport struct {
	wake   wakeup
	answer *frame // to the latest hello, until it is written
	resync bool
}

// NewServer returns a server that passes requests to handle.
func NewServer(handle Handler) *Server {
	return &Server{handle: handle}
}

// Serve uses conn until it fails, then closes it. The session and its calls
// live on for the next transport. Serve may run for several transports at once,
// since a dead one can go unnoticed: the latest to bring a hello is used.
func (s *Server) Serve(conn io.ReadWriteCloser) error {
	t := &transport{wake: make(wakeup, 1)}
	done := make(chan struct{})
	var wg sync.WaitGroup
	wg.Go(func() {
		writeFrames(conn, func() (frame, bool) { return s.next(t) }, t.wake, done)
		_ = conn.Close()
	})
	defer func() {
		close(done)
		_ = conn.Close()
		wg.Wait()
	}()
	for frames := newScanner(conn); ; {
		f, err := frames.next()
		if err != nil && !errors.Is(err, errLost) {
			return err
		}
		s.mu.Lock()
		if err == nil {
			err = s.receive(t, f)
		}
		t.resync = t.resync || err != nil
		s.mu.Unlock()
		t.wake.signal()
	}
}

// EndSession cancels the calls under way. Their client gets ErrReset when it
// next dials.
func (s *Server) EndSession() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.end()
}

func (s *Server) end() {
	for _, cancel := range s.calls {
		cancel()
	}
	s.session, s.calls, s.current = nil, nil, nil
}

func (s *Server) next(t *transport) (frame, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case t.answer != nil:
		f := *t.answer
		t.answer = nil
		return f, true
	case t.resync:
		t.resync = false
		return frame{kind: kindResync}, true
	case t == s.current:
		return s.session.next()
	default:
		return frame{}, false
	}
}

// receive returns an error if the host must dial again.
func (s *Server) receive(t *transport, f frame) error {
	if f.kind == kindHello {
		s.greet(t, f)
		return nil
	}
	if t != s.current {
		return errLost
	}
	m, err := s.session.receive(f)
	switch {
	case errors.Is(err, ErrProtocol):
		s.end()
	case m == nil:
	case m.kind == kindRequest:
		ctx, cancel := context.WithCancel(context.Background())
		s.calls[m.stream] = cancel
		go s.run(ctx, cancel, s.session, m)
	case m.kind == kindCancel:
		if cancel, running := s.calls[m.stream]; running {
			cancel()
		}
	}
	return err
}

func (s *Server) greet(t *transport, hello frame) {
	t.answer, t.resync = &frame{kind: kindRefuse, code: version, stream: hello.stream, seq: hello.seq}, false
	if s.session == nil || s.session.id != hello.stream {
		if hello.flags&flagResume != 0 {
			return
		}
		s.end()
		s.session, s.calls = &session{id: hello.stream}, map[uint64]context.CancelFunc{}
	}
	if s.session.acknowledge(hello.ack) != nil {
		s.end()
		return
	}
	s.session.rewind()
	s.current = t
	t.answer.kind, t.answer.ack = kindWelcome, s.session.received
}

func (s *Server) run(ctx context.Context, cancel context.CancelFunc, in *session, m *message) {
	defer cancel()
	reply := s.handle(ctx, Message{Code: m.code, Body: m.data})
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.session != in {
		return
	}
	delete(s.calls, m.stream)
	if ctx.Err() == nil {
		in.send(&message{kind: kindReply, code: reply.Code, stream: m.stream, data: reply.Body})
		s.current.wake.signal()
	}
}

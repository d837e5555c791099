package guest_test

import (
	"context"
	"crypto/rand"
	"net"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/internal/codec"
	"github.com/sandstate/sandstate/internal/guest"
	"github.com/sandstate/sandstate/internal/guestlink"
	"github.com/sandstate/sandstate/internal/guestproto"
	"github.com/sandstate/sandstate/internal/link"
	"github.com/sandstate/sandstate/schemas"
)

// system records what a real guest would do to its machine.
type system struct {
	mu       sync.Mutex
	clock    time.Time
	entropy  [][]byte
	hostname string
	syncErr  error
}

func (s *system) with(f func()) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	f()
	return nil
}

func (s *system) SetClock(t time.Time) error { return s.with(func() { s.clock = t }) }
func (s *system) Reseed(b []byte) error      { return s.with(func() { s.entropy = append(s.entropy, b) }) }
func (s *system) Identify(h, _ string) error { return s.with(func() { s.hostname = h }) }

func (s *system) MountVolumes([]string) error        { return nil }
func (s *system) Survey() (guestproto.Survey, error) { return s.Sync() }

func (s *system) Sync() (_ guestproto.Survey, err error) {
	_ = s.with(func() { err = s.syncErr })
	return guestproto.Survey{}, err
}

func (s *system) Free(r guestproto.FreeRequest) (guestproto.FreeResult, error) {
	return guestproto.FreeResult{Next: r.To}, nil
}

// box is an agent in this process, with real children, behind Unix sockets.
type box struct {
	*guestlink.Client
	t      *testing.T
	ctx    context.Context
	home   string
	system *system
	dial   func(context.Context) (net.Conn, error)
}

// TestMain gives processes a guest's signals. They would inherit those that nohup or a
// shell's & has this one ignore.
func TestMain(m *testing.M) {
	for _, s := range []os.Signal{syscall.SIGHUP, syscall.SIGINT} {
		if signal.Ignored(s) {
			signal.Notify(make(chan os.Signal, 1), s)
		}
	}
	os.Exit(m.Run())
}

func newBox(t *testing.T) *box {
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	b := &box{t: t, ctx: ctx, home: t.TempDir(), system: &system{}}
	agent := guest.New(b.system, b.home)
	var serving sync.WaitGroup
	b.dial = func(context.Context) (net.Conn, error) {
		fds, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC|syscall.SOCK_NONBLOCK, 0)
		if err != nil {
			return nil, err
		}
		serving.Go(func() { _ = agent.Serve(os.NewFile(uintptr(fds[0]), "guest")) })
		host := os.NewFile(uintptr(fds[1]), "host")
		defer func() { _ = host.Close() }()
		return net.FileConn(host)
	}
	b.Client = guestlink.New(b.dial)
	t.Cleanup(func() {
		cancel()
		b.Close()
		serving.Wait()
		agent.Close()
	})
	require.NoError(t, b.Init(ctx, guestproto.Init{Hostname: "box", Epoch: 1}))
	return b
}

// restore does what a host does to a restored guest.
func (b *box) restore(epoch uint64) {
	b.Close()
	b.Client = guestlink.New(b.dial)
	require.NoError(b.t, b.Init(b.ctx, guestproto.Init{Hostname: "box", Epoch: epoch}))
}

func sh(script string) guestproto.Spec {
	return guestproto.Spec{ID: rand.Text(), Argv: []string{"sh", "-c", script}}
}

func (b *box) start(spec guestproto.Spec) string {
	require.NoError(b.t, b.Start(b.ctx, spec))
	return spec.ID
}

func (b *box) finish(id string) guestproto.Record {
	p, err := b.Wait(b.ctx, id)
	require.NoError(b.t, err)
	record, err := b.Record(b.ctx, id)
	require.NoError(b.t, err)
	require.Equal(b.t, p, record.Process)
	return record
}

func (b *box) run(spec guestproto.Spec) guestproto.Record { return b.finish(b.start(spec)) }

func (b *box) output(id string, c guestproto.Cursor) guestproto.Output {
	out, err := b.Output(b.ctx, guestproto.OutputRequest{ID: id, Cursor: c, Wait: time.Minute})
	require.NoError(b.t, err)
	return out
}

// briefly bounds a call that must not finish.
func (b *box) briefly() context.Context {
	ctx, cancel := context.WithTimeout(b.ctx, 200*time.Millisecond)
	b.t.Cleanup(cancel)
	return ctx
}

func requireCode(t *testing.T, code schemas.Code, err error) schemas.Error {
	t.Helper()
	var e *schemas.Error
	require.ErrorAs(t, err, &e)
	require.Equal(t, code, e.Code, e.Message)
	return *e
}

func noise(n int) []byte {
	data := make([]byte, n)
	_, _ = rand.Read(data)
	return data
}

func TestInitBringsTimeAndFreshEntropy(t *testing.T) {
	b := newBox(t)
	before := time.Now()
	require.NoError(t, b.Init(b.ctx, guestproto.Init{Hostname: "other", Epoch: 2}))
	_ = b.system.with(func() {
		require.WithinRange(t, b.system.clock, before, time.Now())
		require.Equal(t, "other", b.system.hostname)
		require.Len(t, b.system.entropy[1], 64)
		require.NotEqual(t, b.system.entropy[0], b.system.entropy[1])
	})
}

func TestFailedSyncIsReported(t *testing.T) {
	b := newBox(t)
	require.NoError(t, b.Sync(b.ctx))
	for errno, code := range map[syscall.Errno]schemas.Code{syscall.EIO: schemas.CodeInternal, syscall.ENOSPC: schemas.CodeStorageFull} {
		_ = b.system.with(func() { b.system.syncErr = errno })
		require.Equal(t, errno.Error(), requireCode(t, code, b.Sync(b.ctx)).Message)
	}
}

func TestClosedClientIsUnavailable(t *testing.T) {
	b := newBox(t)
	b.Close()
	requireCode(t, schemas.CodeUnavailable, b.Ping(b.ctx))
}

func TestNewerOrMalformedRequestsGetAnError(t *testing.T) {
	b := newBox(t)
	b.Close()
	c := link.NewClient(b.dial)
	defer c.Close()
	for method, want := range map[guestproto.Method]guestproto.Code{999: guestproto.CodeIncompatible, guestproto.MethodStart: guestproto.CodeInvalid} {
		reply, err := c.Call(b.ctx, link.Message{Code: uint16(method), Body: []byte{0xdd, 0xff, 0xff, 0xff, 0xff}})
		require.NoError(t, err)
		require.Equal(t, guestproto.ReplyError, reply.Code)
		var e guestproto.Error
		require.NoError(t, codec.Unmarshal(reply.Body, &e))
		require.Equal(t, want, e.Code)
	}
}

package natstest

import (
	"context"
	"net"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
)

// Link relays TCP on loopback, and can be cut as a cable can: nothing passes, and nobody is told.
type Link struct {
	// Address leads to the target.
	Address string

	mu   sync.Mutex
	open chan struct{} // closed while bytes pass
}

// NewLink relays to target until the test ends.
func NewLink(t testing.TB, target string) *Link {
	ctx, cancel := context.WithCancel(context.Background())
	listener, err := (&net.ListenConfig{}).Listen(ctx, "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	l := &Link{Address: listener.Addr().String(), open: make(chan struct{})}
	l.Mend()
	var relays sync.WaitGroup
	t.Cleanup(func() {
		cancel()
		_ = listener.Close()
		relays.Wait()
	})
	relays.Go(func() {
		for near, err := listener.Accept(); err == nil; near, err = listener.Accept() {
			far, err := (&net.Dialer{}).DialContext(ctx, "tcp", target)
			if err != nil {
				_ = near.Close()
				continue
			}
			relays.Go(func() { l.relay(ctx, far, near) })
			relays.Go(func() { l.relay(ctx, near, far) })
		}
	})
	return l
}

func (l *Link) relay(ctx context.Context, to, from net.Conn) {
	hangUp := func() { _, _ = to.Close(), from.Close() }
	defer hangUp()
	defer context.AfterFunc(ctx, hangUp)()
	for buffer := make([]byte, 64<<10); ; {
		n, readErr := from.Read(buffer)
		l.mu.Lock()
		open := l.open
		l.mu.Unlock()
		select {
		case <-open:
		case <-ctx.Done():
		}
		if _, err := to.Write(buffer[:n]); err != nil || readErr != nil {
			return
		}
	}
}

// Cut holds all bytes back until Mend.
func (l *Link) Cut() {
	l.mu.Lock()
	defer l.mu.Unlock()
	select {
	case <-l.open:
		l.open = make(chan struct{})
	default:
	}
}

// Mend lets them through again.
func (l *Link) Mend() {
	l.mu.Lock()
	defer l.mu.Unlock()
	select {
	case <-l.open:
	default:
		close(l.open)
	}
}

// Nowhere is what the servers of a [Mesh] advertise, so that they find no way round it.
const Nowhere = "127.0.0.1:9"

// Mesh has a link from each server to each other.
type Mesh map[[2]int]*Link

// NewMesh takes the addresses at which the servers listen for each other.
func NewMesh(t testing.TB, addresses []string) Mesh {
	m := Mesh{}
	for from := range addresses {
		for to, address := range addresses {
			if from != to {
				m[[2]int{from, to}] = NewLink(t, address)
			}
		}
	}
	return m
}

// Routes lists the URLs by which a server reaches the others.
func (m Mesh) Routes(server int) (urls []string) {
	for ends, l := range m {
		if ends[0] == server {
			urls = append(urls, "nats://"+l.Address)
		}
	}
	return urls
}

// Isolate cuts a server off from the others, and leaves it its clients.
func (m Mesh) Isolate(server int) (mend func()) {
	each := func(do func(*Link)) {
		for ends, l := range m {
			if ends[0] == server || ends[1] == server {
				do(l)
			}
		}
	}
	each((*Link).Cut)
	return func() { each((*Link).Mend) }
}

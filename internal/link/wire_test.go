package link

import (
	"context"
	"io"
	"net"
	"sync"
)

// fault says how one transport ends: after passing so many bytes in one of its
// directions, and leaving so many of the guest's for the next to begin with.
type fault struct {
	ToGuest, ToHost, Remains int
}

// wire is a channel to one server whose transports end at planned bytes. With
// serial set the server keeps one connection and never sees a break, as on
// virtio-serial; otherwise each dial gives it a new one, as on vsock.
type wire struct {
	server *Server
	serial bool
	wg     sync.WaitGroup

	mu      sync.Mutex
	faults  []fault
	guest   net.Conn
	host    net.Conn // nil while no host is connected
	budget  fault
	remains []byte
	dials   int

	sending sync.Mutex // keeps two transports' bytes from mixing
}

func newWire(handle Handler, serial bool, faults ...fault) *wire {
	return &wire{server: NewServer(handle), serial: serial, faults: faults}
}

func (w *wire) close() {
	w.mu.Lock()
	if w.guest != nil {
		_ = w.guest.Close()
	}
	w.mu.Unlock()
	w.wg.Wait()
	w.server.EndSession()
}

func (w *wire) dial(context.Context) (net.Conn, error) {
	w.sending.Lock()
	w.mu.Lock()
	defer w.mu.Unlock()
	w.dials++
	if w.guest == nil || !w.serial {
		if w.guest != nil {
			_ = w.guest.Close()
		}
		near, far := net.Pipe()
		w.guest = near
		w.wg.Go(func() { _ = w.server.Serve(far) })
		w.wg.Go(func() { w.carryToHost(near) })
	}
	w.budget = fault{ToGuest: 1 << 40, ToHost: 1 << 40}
	if len(w.faults) > 0 {
		w.budget, w.faults = w.faults[0], w.faults[1:]
	}
	near, far := net.Pipe()
	w.host = near
	guest, limit, remains := w.guest, w.budget.ToGuest, w.remains
	w.remains = nil
	w.wg.Go(func() {
		defer w.sending.Unlock()
		_, _ = near.Write(remains)
		_, _ = io.CopyN(guest, near, int64(limit))
		_ = near.Close()
	})
	return far, nil
}

func (w *wire) carryToHost(guest net.Conn) {
	buf := make([]byte, 16<<10)
	for {
		n, err := guest.Read(buf)
		if err != nil {
			return
		}
		w.mu.Lock()
		host := w.host
		if guest != w.guest || host == nil {
			w.mu.Unlock()
			continue
		}
		pass := min(n, w.budget.ToHost)
		w.budget.ToHost -= pass
		if pass < n {
			w.host, w.remains = nil, append([]byte(nil), buf[max(pass, n-w.budget.Remains):n]...)
		}
		w.mu.Unlock()
		_, _ = host.Write(buf[:pass])
		if pass < n {
			_ = host.Close()
		}
	}
}

package network

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/miekg/dns"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/header"
	"gvisor.dev/gvisor/pkg/tcpip/transport/tcp"

	"github.com/sandstate/sandstate/internal/network/networktest"
	"github.com/sandstate/sandstate/schemas"
)

func noise(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return data
}

func TestConcurrentStreamsArriveWhole(t *testing.T) {
	g, data := newGuest(t, "127.0.0.1"), noise(1<<20)
	echo := networktest.TCP(t, networktest.Loopback, networktest.Echo)
	var all errgroup.Group
	for range 16 {
		conn := g.dial(echo)
		all.Go(func() error {
			_, err := conn.Write(data)
			return errors.Join(err, conn.CloseWrite())
		})
		all.Go(func() error {
			back, err := io.ReadAll(conn)
			if err == nil && !bytes.Equal(back, data) {
				err = errors.New("the data came back changed")
			}
			return err
		})
	}
	require.NoError(t, all.Wait())
	g.awaitRelease()
}

func TestManyDownloadsIntoASlowGuestLoseNoPacket(t *testing.T) {
	const downloads = 2 * maxQueued / tcpBuffer
	g, data := newGuest(t, "127.0.0.1"), noise(2*tcpBuffer)
	server, accepted := handOver(t)
	var insides []net.Conn
	var outsides []*net.TCPConn
	for i := range downloads {
		insides, outsides = append(insides, g.dial(server)), append(outsides, <-accepted)
		require.NoError(t, outsides[i].SetWriteBuffer(len(data)))
		// A first piece opens the windows wide.
		_, err := outsides[i].Write(data)
		require.NoError(t, err)
		_, err = io.ReadFull(insides[i], make([]byte, len(data)))
		require.NoError(t, err)
	}
	var sent sync.WaitGroup
	var longest atomic.Int64
	sent.Add(downloads)
	g.beforeIn.Store(new(func() {
		sent.Wait()
		g.wire.mu.Lock()
		defer g.wire.mu.Unlock()
		longest.Store(max(longest.Load(), int64(g.wire.queued)))
	}))
	var all errgroup.Group
	for i := range downloads {
		all.Go(func() error {
			defer sent.Done()
			_, err := outsides[i].Write(data)
			return err
		})
		all.Go(func() error {
			_, err := io.ReadFull(insides[i], make([]byte, len(data)))
			return err
		})
	}
	require.NoError(t, all.Wait())
	require.Less(t, longest.Load(), int64(maxQueued-mtu-packetCost))
}

func TestEitherEndMayFinishFirst(t *testing.T) {
	type halfCloser interface {
		net.Conn
		CloseWrite() error
	}
	g, data := newGuest(t, "127.0.0.1"), noise(3*tcpBuffer)
	server, accepted := handOver(t)
	for first := range 2 {
		ends := [2]halfCloser{g.dial(server), <-accepted}
		for _, from := range []int{first, 1 - first} {
			go func() {
				_, _ = ends[from].Write(data)
				_ = ends[from].CloseWrite()
			}()
			got, err := io.ReadAll(ends[1-from])
			require.NoError(t, err)
			require.True(t, bytes.Equal(data, got))
		}
		g.awaitRelease()
	}
}

func TestAResetIsPassedOnAsAReset(t *testing.T) {
	g := newGuest(t, "127.0.0.1")
	server, accepted := handOver(t)

	inside, outside := g.dial(server), <-accepted
	require.NoError(t, errors.Join(outside.SetLinger(0), outside.Close()))
	_, err := io.ReadAll(inside)
	require.ErrorContains(t, err, "reset")

	inside, outside = g.dial(server), <-accepted
	_, err = outside.Write([]byte("ab"))
	require.NoError(t, err)
	_, err = inside.Read(make([]byte, 1))
	require.NoError(t, errors.Join(err, inside.Close())) // with a byte unread
	_, err = io.ReadAll(outside)
	require.ErrorIs(t, err, syscall.ECONNRESET)
	g.awaitRelease()

	g.dial(server)
	outside = <-accepted
	g.end()
	_, err = io.ReadAll(outside)
	require.ErrorIs(t, err, syscall.ECONNRESET, "the end of a run is not the end of a stream")
	g.awaitRelease()
}

func TestAClosedPortRefusesTheGuest(t *testing.T) {
	g := newGuest(t, "127.0.0.1")
	fd, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	require.NoError(t, err)
	defer syscall.Close(fd)
	require.NoError(t, syscall.Bind(fd, &syscall.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}})) // and never listens
	bound, err := syscall.Getsockname(fd)
	require.NoError(t, err)
	g.requireRefused(netip.AddrPortFrom(netip.MustParseAddr("127.0.0.1"), uint16(bound.(*syscall.SockaddrInet4).Port)))
	require.Empty(t, g.denied())
	require.Zero(t, g.LastOpen())
}

func TestANewPolicyEndsOnlyWhatItDenies(t *testing.T) {
	g := newGuest(t, "127.0.0.1")
	kept := networktest.TCP(t, networktest.Loopback, networktest.Echo)
	server, accepted := handOver(t)
	stays, inside, outside := g.dial(kept), g.dial(server), <-accepted

	g.Enforce(policy(t, kept.String()))
	_, _ = inside.Write([]byte("too late"))
	got, err := io.ReadAll(outside)
	require.ErrorIs(t, err, syscall.ECONNRESET)
	require.Empty(t, got)
	g.requireRefused(server)
	require.Empty(t, accepted)
	requireEcho(t, stays, []byte("still here"))
	require.Equal(t, []schemas.Denial{{Protocol: "tcp", Address: "127.0.0.1", Port: int(server.Port())}}, g.denied())

	g.Enforce(policy(t, "127.0.0.1"))
	g.dial(server)
}

func TestOnlyALivePeerKeepsAConnectionOpen(t *testing.T) {
	g := newGuest(t, "127.0.0.1")
	server, accepted := handOver(t)
	open := func() bool {
		before := time.Now()
		return !g.LastOpen().Before(before)
	}
	g.askOver(g.dial(resolver), "a.test", dns.TypeA)
	require.Zero(t, g.LastOpen(), "the resolver is not outside")

	inside, outside := g.dial(server), <-accepted
	require.Eventually(t, open, patience, time.Millisecond)
	began := time.Now()
	require.NoError(t, outside.CloseWrite())
	_, err := io.ReadAll(inside)
	require.NoError(t, err)
	require.False(t, open(), "the guest may leave it in a pool for ever")
	require.True(t, g.LastOpen().After(began))

	began = time.Now()
	_, err = inside.Write([]byte("x"))
	require.NoError(t, err)
	_, err = outside.Read(make([]byte, 1))
	require.NoError(t, err)
	require.True(t, g.LastOpen().After(began))
}

func TestASocketThatTheGuestHasDroppedIsFoundOut(t *testing.T) {
	g := newGuest(t, "127.0.0.1")
	g.probeAfter = time.Millisecond
	require.Nil(t, g.stack.SetTransportProtocolOption(tcp.ProtocolNumber, new(tcpip.TCPLingerTimeoutOption(time.Millisecond))))
	server, _ := handOver(t) // which never closes its end
	require.NoError(t, g.dial(server).Close())
	g.awaitRelease()
}

func TestAConnectionEndsThoughTheGuestWasSlowToAcknowledgeItsEnd(t *testing.T) {
	g := newGuest(t, "127.0.0.1")
	g.probeAfter = time.Hour
	conn := g.dial(networktest.TCP(t, networktest.Loopback, networktest.Echo))
	frozen, thaw := context.WithCancel(t.Context())
	defer thaw()
	g.beforeIn.Store(new(func() { <-frozen.Done() }))
	require.NoError(t, conn.CloseWrite())
	require.Eventually(t, func() bool { return g.queuedFINs() > 1 }, patience, time.Millisecond, "the FIN is sent again")
	thaw()
	g.awaitRelease()
	_, err := conn.Read(make([]byte, 1))
	require.ErrorIs(t, err, io.EOF)
}

func (g *guest) queuedFINs() (n int) {
	g.wire.mu.Lock()
	defer g.wire.mu.Unlock()
	for _, packet := range g.wire.queue {
		if header.TCP(header.IPv4(packet).Payload()).Flags().Contains(header.TCPFlagFin) {
			n++
		}
	}
	return n
}

func TestConnectionsAreBounded(t *testing.T) {
	g := newGuest(t, "127.0.0.1")
	echo := networktest.TCP(t, networktest.Loopback, networktest.Echo)
	var conns []net.Conn
	for range maxConnections {
		conns = append(conns, g.dial(echo))
	}
	g.requireRefused(echo)
	for _, conn := range conns {
		require.NoError(t, conn.Close())
	}
	g.awaitRelease()
	requireEcho(t, g.dial(echo), []byte("room again"))
}

package test

import (
	"crypto/md5"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/internal/egress"
	"github.com/sandstate/sandstate/internal/network/networktest"
	"github.com/sandstate/sandstate/schemas"
)

// The guests of these tests dial nothing but their gateway, which is the host's loopback.

// netcat is the command that connects a guest to a server on the host's loopback.
func netcat(server netip.AddrPort) string {
	return fmt.Sprintf("nc %s %d", egress.HostName, server.Port())
}

func egressTo(servers ...netip.AddrPort) schemas.Egress {
	var entries []string
	for _, server := range servers {
		entries = append(entries, server.String())
	}
	return schemas.Egress(strings.Join(entries, ","))
}

func (b *box) setEgress(policy schemas.Egress) {
	b.w.t.Helper()
	decode[schemas.Sandbox](b.w.t, b.request(schemas.VerbSet, fmt.Sprintf(`{"egress":%q}`, policy)))
}

// denials returns all that the log has reported.
func (b *box) denials() (all []schemas.Denial) {
	for _, e := range b.eventsOf(schemas.EventEgressDenied) {
		all = append(all, e.Denied...)
	}
	return all
}

// silentServer never sends. It reports each connection, and then how that ended.
type silentServer struct {
	netip.AddrPort
	events chan error
}

func newSilentServer(t testing.TB) silentServer {
	events := make(chan error, 16)
	return silentServer{networktest.TCP(t, networktest.Loopback, func(conn *net.TCPConn) {
		_, err := conn.Read(make([]byte, 1))
		events <- err
		_, err = io.Copy(io.Discard, conn)
		events <- err
	}), events}
}

func (s silentServer) next(t testing.TB) error {
	t.Helper()
	await(t, "the server to hear from the guest", func() bool { return len(s.events) > 0 })
	return <-s.events
}

// blockInRead leaves a process waiting for the server, and returns a function that
// requires it to have seen a reset.
func (b *box) blockInRead(s silentServer) (requireReset func(*box)) {
	b.w.t.Helper()
	b.sh("rm -f ended; mkfifo ended")
	b.detach(shell(fmt.Sprintf("wget -qO- http://%s:%d/ 2>why; echo >ended", egress.HostName, s.Port())))
	require.NoError(b.w.t, s.next(b.w.t))
	return func(b *box) {
		b.w.t.Helper()
		require.Contains(b.w.t, b.sh("timeout 120 cat ended; cat why"), "reset by peer")
	}
}

// download is a server that sends data which does not compress, and that data's hash.
type download struct {
	netip.AddrPort
	sum string
}

// newDownload calls between before each of the pieces but the first.
func newDownload(t testing.TB, pieces int, size int64, between func()) download {
	hash := md5.New()
	_, _ = io.CopyN(hash, rand.NewChaCha8([32]byte{}), int64(pieces)*size)
	return download{networktest.TCP(t, networktest.Loopback, func(conn *net.TCPConn) {
		data := rand.NewChaCha8([32]byte{})
		for i := range pieces {
			if i > 0 {
				between()
			}
			_, _ = io.CopyN(conn, data, size)
		}
	}), fmt.Sprintf("%x  -", hash.Sum(nil))}
}

func (d download) command() string { return netcat(d.AddrPort) + " </dev/null | md5sum" }

func TestEgressFollowsThePolicy(t *testing.T) {
	eachSizeIfLong(t, func(t *testing.T, w *world) {
		zone := []string{"files.allowed.test. A " + egress.Gateway.String(), "files.allowed.test. TXT hello"}
		resolver, direct := networktest.NewResolver(t, zone...), networktest.NewResolver(t, zone...)
		echo, silent := networktest.TCP(t, networktest.Loopback, networktest.Echo), newSilentServer(t)
		forbidden := networktest.TCP(t, networktest.Loopback, func(*net.TCPConn) { t.Error("a guest reached what its policy denies") })
		w.host("a", "--dns", resolver.Addr.String())
		b := w.create("web", schemas.CreateRequest{Egress: "*.Allowed.Test., " + egressTo(echo, direct.Addr, silent.AddrPort)})
		require.True(t, strings.HasSuffix(string(b.get().Egress), ",*.allowed.test"), "the policy is kept in canonical form")

		overUDP := fmt.Sprintf("nslookup -type=txt files.allowed.test %s:%d", egress.Gateway, direct.Addr.Port())
		require.Equal(t, "by name", b.sh(fmt.Sprintf("echo by name | nc files.allowed.test %d", echo.Port())))
		require.Contains(t, b.sh(overUDP), "hello")
		refused := b.sh(fmt.Sprintf("exec 2>&1; for i in 1 2; do %s; nc secret.data.denied.test 80; done; true", netcat(forbidden)))
		require.Equal(t, 2, strings.Count(refused, "Connection refused"), refused)
		require.Equal(t, 2, strings.Count(refused, "bad address"), refused)

		requireReset := b.blockInRead(silent)
		b.setEgress(egressTo(echo))
		require.ErrorIs(t, silent.next(t), syscall.ECONNRESET)
		requireReset(b)
		require.Equal(t, "still", b.sh("echo still | "+netcat(echo)))

		b.setEgress(schemas.EgressNone)
		refused = b.sh("exec 2>&1; " + netcat(echo) + "; { " + overUDP + " 2>&1 & } | head -n1")
		require.Equal(t, 2, strings.Count(refused, "Connection refused"), refused)

		loopback := func(protocol string, server netip.AddrPort) schemas.Denial {
			return schemas.Denial{Protocol: protocol, Address: "127.0.0.1", Port: int(server.Port())}
		}
		await(t, "the denial under none", func() bool { return slices.Contains(b.denials(), loopback("tcp", echo)) })
		require.Subset(t, b.denials(), []schemas.Denial{loopback("tcp", silent.AddrPort), loopback("udp", direct.Addr)}, "what the first change ended")
		require.Equal(t, []schemas.Denial{loopback("tcp", forbidden), {Protocol: "dns", Name: "*.data.denied.test"}}, b.denials()[:2])
		require.Equal(t, []string{"files.allowed.test"}, resolver.Asked())
	})
}

func TestConnectionsOutliveCheckpointsAndNotPauses(t *testing.T) {
	skipIfShort(t)
	w := newWorld(t, 1)
	const pieces = 3
	sent, resume := make(chan struct{}), make(chan struct{})
	file := newDownload(t, pieces, 2*mib, func() {
		sent <- struct{}{}
		<-resume
	})
	silent, echo := newSilentServer(t), networktest.TCP(t, networktest.Loopback, networktest.Echo)
	w.host("a")
	b := w.create("web", schemas.CreateRequest{Egress: egressTo(file.AddrPort, silent.AddrPort, echo)})

	requireReset := b.blockInRead(silent)
	result := background(func() (schemas.Output, error) { return b.try(file.command()) })
	for range pieces - 1 {
		<-sent // the guest is still reading that piece, and the next follows at once
		resume <- struct{}{}
		b.sh("date >>steps")
	}
	out, err := result()
	require.NoError(t, err)
	require.Equal(t, file.sum, strings.TrimSpace(out.Stdout))
	require.Empty(t, silent.events, "a quiet connection has outlived the checkpoints too")

	b.pause()
	require.ErrorIs(t, silent.next(t), syscall.ECONNRESET)
	requireReset(b)
	require.Equal(t, "again", b.sh("echo again | "+netcat(echo)))
}

func TestOldConnectionsAreResetWhereverAGuestCarriesOn(t *testing.T) {
	skipIfShort(t)
	w := newWorld(t, 1)
	silent, echo := newSilentServer(t), networktest.TCP(t, networktest.Loopback, networktest.Echo)
	a := w.host("a")
	b := w.create("web", schemas.CreateRequest{Egress: egressTo(silent.AddrPort, echo)})
	requireReset := b.blockInRead(silent)

	child := b.fork(schemas.ForkRequest{Names: []string{"child"}})[0]
	requireReset(child)
	require.Equal(t, "child", child.sh("echo child | "+netcat(echo)))
	child.remove()
	require.Empty(t, silent.events, "the parent keeps its connection")

	w.host("b")
	a.destroy()
	require.ErrorIs(t, silent.next(t), syscall.ECONNRESET)
	requireReset(b)
	require.Equal(t, "moved", b.sh("echo moved | "+netcat(echo)))

	b.sh("echo 'options ndots:1' >>/etc/resolv.conf")
	_, err := b.Stop(w.ctx)
	require.NoError(t, err)
	require.Equal(t, "options ndots:1", b.sh("tail -n1 /etc/resolv.conf | "+netcat(echo)), "a cold boot keeps the user's edit")
}

func TestAnOperatorsDenialOverridesThePolicy(t *testing.T) {
	skipIfShort(t)
	w := newWorld(t, 1)
	forbidden := networktest.TCP(t, networktest.Loopback, func(*net.TCPConn) { t.Error("a guest reached what its host denies") })
	w.host("a", "--deny-egress", "127.0.0.0/8")
	b := w.create("web", schemas.CreateRequest{Egress: egressTo(forbidden)})
	require.Contains(t, b.sh(netcat(forbidden)+" 2>&1; true"), "Connection refused")
	require.Equal(t, int(forbidden.Port()), b.awaitEvent(schemas.EventEgressDenied, 1).Denied[0].Port)
}

// BenchmarkDownload fetches 64 MiB into a guest, undisturbed and with a
// checkpoint every second, and checks the hash each time.
func BenchmarkDownload(b *testing.B) {
	const size, tries = 64 * mib, 3
	w := newWorld(b, 1)
	file := newDownload(b, 1, size, nil)
	w.benchHost("a")
	box := w.create("web", schemas.CreateRequest{Egress: egressTo(file.AddrPort)})
	var rates [2][]float64
	checkpoints := 0
	for round := range 2 * tries {
		disturbed, done := round%2, make(chan struct{})
		result := background(func() (schemas.Output, error) {
			defer close(done)
			began := time.Now()
			out, err := box.try(file.command())
			rates[disturbed] = append(rates[disturbed], size/mib/time.Since(began).Seconds())
			return out, err
		})
		for running := disturbed == 1; running; {
			select {
			case <-done:
				running = false
			case <-time.After(time.Second):
				box.sh("true") // a step is a checkpoint
				checkpoints++
			}
		}
		out, err := result()
		require.NoError(b, err)
		require.Equal(b, file.sum, strings.TrimSpace(out.Stdout))
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(median(rates[0]), "quiet-MiB/s")
	b.ReportMetric(median(rates[1]), "checkpointed-MiB/s")
	b.ReportMetric(median(rates[1])/median(rates[0]), "ratio-MiB/s")
	b.ReportMetric(float64(checkpoints)/tries, "checkpoints")
}

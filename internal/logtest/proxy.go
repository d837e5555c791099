package logtest

import (
	"bufio"
	"bytes"
	"io"
	"net"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"
)

// A Filter sees the subject and the payload, headers included, of each message
// before it is passed on. It may block, which stalls that direction, or return
// false, which drops the message. A nil Filter passes everything.
type Filter func(subject string, payload []byte) bool

// Proxy connects to the first of the servers in urls through a relay on
// loopback, which filters what the client sends and what it receives.
func Proxy(t testing.TB, urls string, sent, received Filter) jetstream.JetStream {
	t.Helper()
	first, _, _ := strings.Cut(urls, ",")
	listener, err := (&net.ListenConfig{}).Listen(t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	var relays sync.WaitGroup
	relays.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			server, err := (&net.Dialer{}).DialContext(t.Context(), "tcp", strings.TrimPrefix(first, "nats://"))
			if err != nil {
				_ = client.Close()
				continue
			}
			relays.Go(func() { relay(server, client, sent) })
			relays.Go(func() { relay(client, server, received) })
		}
	})
	nc, err := nats.Connect(listener.Addr().String(), nats.MaxReconnects(-1), nats.ReconnectWait(20*time.Millisecond), nats.IgnoreDiscoveredServers())
	t.Cleanup(func() {
		nc.Close()
		_ = listener.Close()
		relays.Wait()
	})
	require.NoError(t, err)
	js, err := jetstream.New(nc)
	require.NoError(t, err)
	return js
}

// relay passes on the NATS protocol, one operation at a time.
func relay(to, from net.Conn, filter Filter) {
	defer func() { _, _ = to.Close(), from.Close() }()
	for in := bufio.NewReader(from); ; {
		line, err := in.ReadBytes('\n')
		if err != nil {
			return
		}
		if words := bytes.Fields(line); len(words) > 2 && (bytes.HasSuffix(words[0], []byte("PUB")) || bytes.HasSuffix(words[0], []byte("MSG"))) {
			size, _ := strconv.Atoi(string(words[len(words)-1]))
			payload := make([]byte, size+len("\r\n"))
			if _, err := io.ReadFull(in, payload); err != nil {
				return
			}
			if filter != nil && !filter(string(words[1]), payload[:size]) {
				continue
			}
			line = append(line, payload...)
		}
		if _, err := to.Write(line); err != nil {
			return
		}
	}
}

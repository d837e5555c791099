// Package gateway leads outside connections to a server on a guest's localhost:
// HTTP and WebSocket for preview links, and plain TCP for forwarded ports.
//
// It keeps no state and only sends commands. A token names its sandbox, and
// every request is checked against that sandbox's log.
package gateway

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/sandstate/sandstate/client"
	"github.com/sandstate/sandstate/internal/protocol"
	"github.com/sandstate/sandstate/schemas"
)

// DefaultAddress is where a gateway listens unless told otherwise.
const DefaultAddress = "127.0.0.1:7380"

const (
	// modesty is how long a fallback lets other gateways answer first.
	modesty = 100 * time.Millisecond
	// farewell is how long requests may go on once the gateway is told to stop.
	farewell = 2 * time.Second
)

// Config is what [Run] needs.
type Config struct {
	Conn *nats.Conn
	// Listener is closed when Run returns.
	Listener net.Listener
	// URL is the public one, whose subdomains lead here. The default is
	// localhost with the listener's port.
	URL *url.URL
	// Fallback leaves new links to any other gateway that runs.
	Fallback bool
	Logger   *slog.Logger
	// Ready is called once, when it serves.
	Ready func()
}

// Listen listens on an address as a user writes it.
func Listen(text string) (net.Listener, error) {
	address := strings.TrimSuffix(strings.TrimPrefix(strings.TrimSpace(text), "http://"), "/")
	if !strings.Contains(address, ":") {
		address = "127.0.0.1:" + address
	}
	_, port, err := net.SplitHostPort(address)
	if _, portErr := strconv.ParseUint(port, 10, 16); err != nil || portErr != nil {
		return nil, schemas.Errorf(schemas.CodeInvalid, "cannot listen on %.80q: write an address like %s", text, DefaultAddress)
	}
	listener, err := net.Listen("tcp", address)
	if errors.Is(err, syscall.EADDRINUSE) {
		return nil, schemas.Errorf(schemas.CodeConflict, "%s is in use: stop what listens there, or choose another address", address)
	}
	return listener, err
}

// Run serves until ctx ends.
func Run(ctx context.Context, cfg Config) error {
	defer func() { _ = cfg.Listener.Close() }()
	if cfg.URL == nil {
		_, port, err := net.SplitHostPort(cfg.Listener.Addr().String())
		if err == nil {
			cfg.URL, err = protocol.ParseGateway("localhost:" + port)
		}
		if err != nil {
			return err
		}
	}
	sub, err := cfg.Conn.Subscribe(protocol.GatewaySubject, func(m *nats.Msg) { announce(cfg, m) })
	if err != nil {
		return err
	}
	defer func() { _ = sub.Unsubscribe() }()
	if err := cfg.Conn.Flush(); err != nil {
		return err
	}
	h := newHandler(cfg.URL, cfg.Logger, func(address schemas.Address) (sandbox, error) {
		c, err := client.New(cfg.Conn, client.WithNamespace(address.Namespace), client.WithActor("gateway"))
		if err != nil {
			return nil, err
		}
		return c.Sandbox(address.Name), nil
	})
	defer h.close()
	// Shutdown knows nothing of WebSockets, so they end with this.
	requests, endRequests := context.WithCancel(context.WithoutCancel(ctx))
	defer endRequests()
	server := &http.Server{
		Handler: h, ReadHeaderTimeout: 30 * time.Second, IdleTimeout: 2 * time.Minute, MaxHeaderBytes: 64 << 10,
		BaseContext: func(net.Listener) context.Context { return requests }, ErrorLog: h.proxy.ErrorLog,
	}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(cfg.Listener) }()
	cfg.Logger.Info("serving previews", "address", cfg.Listener.Addr().String(), "url", cfg.URL.String())
	cfg.Ready()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}
	_ = sub.Unsubscribe()
	last, cancel := context.WithTimeout(requests, farewell)
	defer cancel()
	if server.Shutdown(last) != nil {
		return server.Close()
	}
	return nil
}

// announce tells a host where links lead.
func announce(cfg Config, m *nats.Msg) {
	// The reply would be published with the gateway's rights.
	if m.Reply == "" || strings.HasPrefix(m.Reply, "sandstate.") || strings.HasPrefix(m.Reply, "$") {
		return
	}
	var delay time.Duration
	if cfg.Fallback {
		delay = modesty
	}
	time.AfterFunc(delay, func() { _ = m.Respond([]byte(cfg.URL.String())) })
}

package dev

import (
	"fmt"
	"log/slog"
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/sandstate/sandstate/schemas"
)

// parseListen accepts only loopback, since whoever reaches this server can run
// commands and read every snapshot. A bare port means 127.0.0.1.
func parseListen(listen string) (host string, port int, err error) {
	address := strings.TrimSuffix(strings.TrimPrefix(strings.TrimSpace(listen), "nats://"), "/")
	if !strings.Contains(address, ":") {
		address = "localhost:" + address
	}
	host, digits, err := net.SplitHostPort(address)
	number, portErr := strconv.ParseUint(digits, 10, 16)
	if err != nil || portErr != nil {
		return "", 0, schemas.Errorf(schemas.CodeInvalid, "cannot listen on %.80q: write an address like 127.0.0.1:4222", listen)
	}
	if strings.EqualFold(host, "localhost") {
		host = "127.0.0.1"
	}
	if !net.ParseIP(host).IsLoopback() {
		return "", 0, schemas.Errorf(schemas.CodeInvalid,
			"%.80q is not a loopback address, and dev has no authentication: use 127.0.0.1:%d, or run your own nats-server with `sandstate init`", listen, number)
	}
	if number == 0 {
		return host, server.RANDOM_PORT, nil
	}
	return host, int(number), nil
}

// startServer starts a JetStream server that syncs every write before its ack.
func startServer(host string, port int, dir string, maxStore int64, logger *slog.Logger) (*server.Server, error) {
	s, err := server.NewServer(&server.Options{
		ServerName: "sandstate-dev", Host: host, Port: port, NoSigs: true,
		JetStream: true, StoreDir: dir, SyncAlways: true, JetStreamMaxStore: maxStore,
	})
	if err != nil {
		return nil, fmt.Errorf("start NATS: %w", err)
	}
	log := serverLog{logger, make(chan string, 1)}
	s.SetLogger(log, false, false)
	s.Start()
	for !s.ReadyForConnections(50 * time.Millisecond) {
		select {
		case text := <-log.fatal:
			stopServer(s)
			if strings.Contains(text, "address already in use") {
				return nil, schemas.Errorf(schemas.CodeConflict, "port %d of %s is in use: stop what listens there, or choose another with --listen", port, host)
			}
			return nil, fmt.Errorf("start NATS: %s", text)
		default:
		}
	}
	return s, nil
}

func stopServer(s *server.Server) {
	s.Shutdown()
	s.WaitForShutdown()
}

// serverLog passes on the server's troubles. A fatal one is a failure to start.
type serverLog struct {
	logger *slog.Logger
	fatal  chan string
}

func (l serverLog) Tracef(string, ...any)             {}
func (l serverLog) Debugf(string, ...any)             {}
func (l serverLog) Noticef(string, ...any)            {}
func (l serverLog) Warnf(format string, args ...any)  { l.logger.Warn(fmt.Sprintf(format, args...)) }
func (l serverLog) Errorf(format string, args ...any) { l.logger.Error(fmt.Sprintf(format, args...)) }

func (l serverLog) Fatalf(format string, args ...any) {
	select {
	case l.fatal <- fmt.Sprintf(format, args...):
	default:
		l.Errorf(format, args...)
	}
}

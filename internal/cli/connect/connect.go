// Package connect finds NATS as the nats CLI does, and says what is missing
// when it cannot be used.
package connect

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/synadia-io/orbit.go/natscontext"

	"github.com/sandstate/sandstate/internal/streams"
	"github.com/sandstate/sandstate/schemas"
)

const reconnectWait = 100 * time.Millisecond

// Target holds the flags that lead to NATS. Each comes before its environment
// variable, and those come before the context.
type Target struct {
	Server, Creds, Context string
	NKey, Cert, Key, CA    string
	TLSFirst               bool
	InboxPrefix            string
}

// Dial connects for one command. The first attempt must succeed; from then on
// the connection reconnects without limit.
func (t Target) Dial(name string, opts ...nats.Option) (*nats.Conn, error) {
	var servers []string
	server := strings.TrimSpace(cmp.Or(t.Server, os.Getenv("NATS_URL")))
	all := append(t.credentials(), reconnecting(name)...)
	all = append(all, func(o *nats.Options) error {
		if server != "" {
			o.Servers = strings.FieldsFunc(server, func(r rune) bool { return r == ',' || r == ' ' })
		}
		servers = append([]string{}, o.Servers...)
		return nil
	})
	conn, _, err := natscontext.Connect(cmp.Or(t.Context, os.Getenv("NATS_CONTEXT")), append(all, opts...)...)
	if err != nil {
		return nil, explain(servers, err)
	}
	return conn, nil
}

// DialNamespace is like Dial. Unless an inbox has been chosen, it takes its replies
// in the namespace's own, if the user is allowed to.
func (t Target) DialNamespace(name, namespace string) (*nats.Conn, error) {
	conn, err := t.Dial(name)
	if err != nil || conn.Opts.InboxPrefix != "" {
		return conn, err
	}
	if prefix := schemas.InboxPrefix(namespace); anonymous(conn) || MayHear(conn, prefix+".probe") {
		conn.Opts.InboxPrefix = prefix
	}
	return conn, nil
}

// anonymous needs both sides' word, since a server with a default user asks nobody to log in.
func anonymous(conn *nats.Conn) bool {
	o := &conn.Opts
	return !conn.AuthRequired() && o.User+o.Token+o.Nkey == "" && o.UserJWT == nil && !strings.Contains(conn.ConnectedUrl(), "@")
}

// MayHear reports whether the server lets a new connection subscribe to a subject. It
// takes a round trip.
func MayHear(conn *nats.Conn, subject string) bool {
	probe, err := conn.SubscribeSync(subject)
	if err != nil {
		return false
	}
	defer func() { _ = probe.Unsubscribe() }() // a broken connection shows at the first command
	return conn.Flush() == nil && !errors.Is(conn.LastError(), nats.ErrPermissionViolation)
}

func (t Target) credentials() []nats.Option {
	var opts []nats.Option
	if creds := cmp.Or(t.Creds, os.Getenv("NATS_CREDS")); creds != "" && (t.Creds != "" || t.NKey == "") {
		opts = append(opts, withoutLogin, nats.UserCredentials(creds))
	} else if file := cmp.Or(t.NKey, os.Getenv("NATS_NKEY")); file != "" {
		opts = append(opts, withoutLogin, func(o *nats.Options) error {
			option, err := nats.NkeyOptionFromSeed(file)
			if err != nil {
				return err
			}
			return option(o)
		})
	} else if user, password := os.Getenv("NATS_USER"), os.Getenv("NATS_PASSWORD"); user != "" && password != "" {
		opts = append(opts, withoutLogin, nats.UserInfo(user, password))
	} else if token := cmp.Or(os.Getenv("NATS_TOKEN"), user); token != "" {
		opts = append(opts, withoutLogin, nats.Token(token))
	}
	if cert, key := cmp.Or(t.Cert, os.Getenv("NATS_CERT")), cmp.Or(t.Key, os.Getenv("NATS_KEY")); cert != "" || key != "" {
		opts = append(opts, nats.ClientCert(cmp.Or(cert, key), cmp.Or(key, cert))) // one file may hold both
	}
	if ca := cmp.Or(t.CA, os.Getenv("NATS_CA")); ca != "" {
		opts = append(opts, nats.RootCAs(ca))
	}
	if t.TLSFirst {
		opts = append(opts, nats.TLSHandshakeFirst())
	}
	if t.InboxPrefix != "" {
		opts = append(opts, nats.CustomInboxPrefix(t.InboxPrefix))
	}
	return opts
}

// withoutLogin drops the context's identity, which would clash with another.
func withoutLogin(o *nats.Options) error {
	o.User, o.Password, o.Token, o.Nkey, o.UserJWT, o.SignatureCB = "", "", "", "", nil, nil
	return nil
}

// reconnecting has no reconnect buffer, from which a message could be sent
// long after its sender gave up on it.
func reconnecting(name string) []nats.Option {
	return []nats.Option{
		nats.Name(name), nats.MaxReconnects(-1), nats.ReconnectBufSize(-1), nats.IgnoreAuthErrorAbort(),
		nats.ReconnectWait(reconnectWait), nats.ReconnectJitter(reconnectWait, reconnectWait),
		nats.PingInterval(5 * time.Second), nats.MaxPingsOutstanding(3),
		nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}),
	}
}

// Daemon returns the options of a daemon's connection, which logs its troubles.
func Daemon(name string, logger *slog.Logger) []nats.Option {
	return append(reconnecting(name), nats.NoCallbacksAfterClientClose(),
		nats.DisconnectErrHandler(func(_ *nats.Conn, err error) { logger.Warn("disconnected from NATS", "error", err) }),
		nats.ReconnectHandler(func(c *nats.Conn) { logger.Info("reconnected to NATS", "server", redact(c.ConnectedUrl())) }),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) { logger.Error("NATS error", "error", err) }))
}

// explain takes nil servers to mean that the settings failed before any dialling.
func explain(servers []string, err error) error {
	if _, ok := errors.AsType[*url.Error](err); ok { // its text could show a password
		return schemas.Errorf(schemas.CodeInvalid, "bad NATS address: write it like nats://127.0.0.1:4222, with any password percent-encoded")
	}
	if servers == nil {
		return schemas.Errorf(schemas.CodeInvalid, "cannot use the NATS context or credentials: %v", err)
	}
	for i, server := range servers {
		servers[i] = redact(server)
	}
	where := cmp.Or(strings.Join(servers, ", "), nats.DefaultURL)
	_, network := errors.AsType[*net.OpError](err)
	switch {
	case errors.Is(err, nats.ErrAuthorization), errors.Is(err, nats.ErrAuthExpired), errors.Is(err, nats.ErrAuthRevoked):
		return schemas.Errorf(schemas.CodeInvalid, "NATS at %s refused the login (%v): give --creds, --nkey, NATS_USER and NATS_PASSWORD, or --context", where, err)
	case network, errors.Is(err, nats.ErrNoServers):
		return schemas.Errorf(schemas.CodeUnavailable,
			"no NATS server answers at %s (%v): start everything with `sandstate dev`, or name a server with --server or NATS_URL", where, err)
	}
	return schemas.Errorf(schemas.CodeUnavailable, "cannot connect to NATS at %s: %v", where, err)
}

// redact drops the password or token from a server's address.
func redact(server string) string {
	at := strings.LastIndexByte(server, '@')
	if at < 0 {
		return server
	}
	if scheme, _, ok := strings.Cut(server[:at], "://"); ok {
		return scheme + "://" + server[at+1:]
	}
	return server[at+1:]
}

// ErrNoJetStream means that the server or the account has JetStream turned off.
var ErrNoJetStream = schemas.Errorf(schemas.CodeUnavailable,
	"NATS has no JetStream: start nats-server with -js and run `sandstate init`, or start everything with `sandstate dev`")

// Missing returns an error if JetStream or the log is known not to exist. It
// returns nil for want of an answer too, as a user may not be allowed to ask.
func Missing(ctx context.Context, conn *nats.Conn) error {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	js, err := jetstream.New(conn)
	if err != nil {
		return err
	}
	log, err := js.Stream(ctx, schemas.LogStream)
	switch {
	case err == nil:
		return streams.CheckWhole(log.CachedInfo())
	case errors.Is(err, jetstream.ErrStreamNotFound):
		return schemas.Errorf(schemas.CodeUnavailable, "NATS has none of sandstate's streams: run `sandstate init`, and then start a host with `sandstate host`")
	case errors.Is(err, nats.ErrNoResponders), errors.Is(err, jetstream.ErrJetStreamNotEnabled), errors.Is(err, jetstream.ErrJetStreamNotEnabledForAccount):
		return ErrNoJetStream
	}
	return nil
}

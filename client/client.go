// Package client is the Go SDK for sandstate.
//
// Every call is safe through the loss of a host or a restart of NATS: it is
// sent again until a host answers, under an idempotency key that keeps it from
// happening twice. Calls have no time limit but their context's, since a create,
// a fork or a verify may rightly take minutes. They do give up, with
// [schemas.CodeUnavailable], on a service that stays away for a minute.
//
// [schemas.CodeOf] gives the code of any error. Everything here may be used by
// several goroutines at once.
package client

import (
	"context"
	"os"
	"os/user"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/sandstate/sandstate/schemas"
)

// ErrNoHost means that NATS is there and no host agent is. A call that never
// reached the service returns it within a second.
var ErrNoHost error = &schemas.Error{
	Code:    schemas.CodeUnavailable,
	Message: "no sandstate host is running: start one with `sandstate host`, or everything with `sandstate dev`",
}

// Client sends commands to one namespace.
type Client struct {
	conn *nats.Conn
	settings
	// resend is how long a request may go unanswered before it is sent again.
	// The client's other intervals are fractions of it.
	resend time.Duration
}

type settings struct {
	namespace string
	actor     string
	patience  time.Duration
}

// Option configures a [Client] in [New].
type Option func(*settings)

// WithNamespace selects a namespace other than "default".
func WithNamespace(name string) Option { return func(s *settings) { s.namespace = name } }

// WithActor says whom events name as their actor. The default is the user who
// runs the program.
func WithActor(actor string) Option { return func(s *settings) { s.actor = actor } }

// WithPatience sets how long a call keeps trying while NATS or the service is
// unavailable. The default is a minute.
func WithPatience(d time.Duration) Option { return func(s *settings) { s.patience = d } }

// New returns a client that uses conn, which stays the caller's to close. To
// outlast a restart of NATS, conn must be allowed to reconnect.
func New(conn *nats.Conn, opts ...Option) (*Client, error) {
	c := &Client{
		conn: conn, resend: 2 * time.Second,
		settings: settings{namespace: schemas.DefaultNamespace, actor: currentUser(), patience: time.Minute},
	}
	for _, opt := range opts {
		opt(&c.settings)
	}
	if conn == nil {
		return nil, schemas.Errorf(schemas.CodeInvalid, "a client needs a NATS connection")
	}
	if err := schemas.CheckName("namespace", c.namespace); err != nil {
		return nil, err
	}
	if err := checkHeader("actor", c.actor); err != nil {
		return nil, err
	}
	return c, nil
}

func currentUser() string {
	if u, err := user.Current(); err == nil && u.Username != "" && checkHeader("actor", u.Username) == nil {
		return u.Username
	}
	return "uid " + strconv.Itoa(os.Getuid())
}

// CallOption adjusts one call that changes something.
type CallOption func(*command)

// IdempotencyKey replaces the random key of a call, so that even another
// program can repeat the call and get its first outcome. The same key with
// another request is [schemas.CodeConflict]. An empty key changes nothing.
func IdempotencyKey(key string) CallOption { return func(c *command) { c.key = key } }

// Sandbox returns a handle on the named sandbox, which need not exist. A bad
// name is reported by the handle's methods.
func (c *Client) Sandbox(name string) *Sandbox {
	return &Sandbox{paths{target{c, schemas.KindSandbox, name}}}
}

// Sandboxes lists the sandboxes that have all the given labels, in order of name.
func (c *Client) Sandboxes(ctx context.Context, labels map[string]string) ([]schemas.Sandbox, error) {
	return gather(pages(ctx, c,
		func(after string) command {
			return command{kind: schemas.KindSandbox, verb: schemas.VerbList, request: schemas.ListRequest{Labels: labels, After: after}}
		},
		func(p schemas.SandboxList) ([]schemas.Sandbox, string) { return p.Sandboxes, p.Next }))
}

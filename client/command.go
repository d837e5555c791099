package client

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"reflect"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/nats-io/nats.go"

	"github.com/sandstate/sandstate/internal/protocol"
	"github.com/sandstate/sandstate/schemas"
)

// command is one request, however often it is sent.
type command struct {
	kind, name, verb string
	request          any
	// keyed commands carry key, or else a random one.
	keyed bool
	key   string
	// wait is how long the request asks the host to hold its reply back.
	wait time.Duration
}

// changing marks c as a command that must not happen twice.
func (c command) changing(opts []CallOption) command {
	c.keyed = true
	for _, opt := range opts {
		opt(&c)
	}
	return c
}

// call sends cmd and decodes its reply. Fields that a newer host adds are ignored.
func call[Reply any](ctx context.Context, x *exchange, cmd command) (reply Reply, err error) {
	err = callInto(ctx, x, cmd, &reply)
	return reply, err
}

func callInto(ctx context.Context, x *exchange, cmd command, reply any) error {
	msg, err := x.encode(cmd)
	if err != nil {
		return err
	}
	data, err := x.deliver(ctx, msg, cmd.wait)
	if err != nil {
		return err
	}
	if err := json.Unmarshal(data, reply); err != nil {
		return schemas.Errorf(schemas.CodeInternal, "the reply to %s is not sandstate's: %.200v", msg.Subject, err)
	}
	return nil
}

// target is the name that a handle's commands go to.
type target struct {
	client     *Client
	kind, name string
}

// Name returns the name that the handle is on.
func (t *target) Name() string { return t.name }

func (t *target) exchange() *exchange { return &exchange{Client: t.client} }

func (t *target) command(verb string, request any) command {
	return command{kind: t.kind, name: t.name, verb: verb, request: request}
}

func (c *Client) encode(cmd command) (*nats.Msg, error) {
	namespace := c.namespace
	if verb, _ := protocol.Lookup(cmd.kind, cmd.verb); verb.Operator {
		namespace = schemas.SystemNamespace
	}
	subject := schemas.ListSubject(namespace, cmd.kind)
	if cmd.verb != schemas.VerbList {
		if err := schemas.CheckName(cmd.kind, cmd.name); err != nil {
			return nil, err
		}
		subject = schemas.Address{Namespace: namespace, Kind: cmd.kind, Name: cmd.name}.CommandSubject(cmd.verb)
	}
	if err := cmp.Or(checkHeader("idempotency key", cmd.key), checkText(reflect.ValueOf(cmd.request), "")); err != nil {
		return nil, err
	}
	body, err := protocol.Marshal(cmd.request)
	if err != nil {
		return nil, err
	}
	if len(body) > protocol.MaxBody {
		return nil, schemas.Errorf(schemas.CodeTooLarge, "the command is %d bytes and the limit is %d: send large data as a file or on stdin", len(body), protocol.MaxBody)
	}
	msg := &nats.Msg{Subject: subject, Data: body, Header: nats.Header{}}
	// The request id goes into the log, so it must not be the key.
	msg.Header.Set(schemas.HeaderRequestID, rand.Text())
	if c.actor != "" {
		msg.Header.Set(schemas.HeaderActor, c.actor)
	}
	if cmd.keyed {
		msg.Header.Set(schemas.HeaderIdempotencyKey, cmp.Or(cmd.key, rand.Text()))
	}
	return msg, nil
}

// checkHeader refuses a value that NATS would alter or the service refuse.
func checkHeader(what, value string) error {
	if len(value) > protocol.MaxHeader {
		return schemas.Errorf(schemas.CodeTooLarge, "the %s is %d bytes and the limit is %d", what, len(value), protocol.MaxHeader)
	}
	if !utf8.ValidString(value) || strings.ContainsFunc(value, unicode.IsControl) || strings.TrimSpace(value) != value {
		return schemas.Errorf(schemas.CodeInvalid, "the %s must be plain text on one line, with no space at either end", what)
	}
	return nil
}

// checkText refuses strings that are not UTF-8, which JSON would alter. The
// error names the field and not the value, which may be a secret.
func checkText(v reflect.Value, field string) (err error) {
	switch v.Kind() {
	case reflect.String:
		if !utf8.ValidString(v.String()) {
			return schemas.Errorf(schemas.CodeInvalid, "%s is not valid UTF-8: pass binary data in a file or on stdin", field)
		}
	case reflect.Struct:
		for i := range v.NumField() {
			name, _, _ := strings.Cut(v.Type().Field(i).Tag.Get("json"), ",")
			err = cmp.Or(err, checkText(v.Field(i), name))
		}
	case reflect.Pointer:
		return checkText(v.Elem(), field)
	case reflect.Map:
		for key, value := range v.Seq2() {
			err = cmp.Or(err, checkText(key, field), checkText(value, field))
		}
	case reflect.Slice:
		if v.Type().Elem().Kind() != reflect.Uint8 {
			for _, item := range v.Seq2() {
				err = cmp.Or(err, checkText(item, field))
			}
		}
	}
	return err
}

// replyError returns the failure that msg reports, if any.
func replyError(msg *nats.Msg) error {
	var reply schemas.ErrorReply
	if json.Unmarshal(msg.Data, &reply) == nil && reply.Error != nil {
		return reply.Error
	}
	if text := msg.Header.Get("Nats-Service-Error"); text != "" {
		return schemas.Errorf(schemas.CodeInternal, "%s", text)
	}
	return nil
}

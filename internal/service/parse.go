package service

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/nats-io/nats.go"

	"github.com/sandstate/sandstate/internal/protocol"
	"github.com/sandstate/sandstate/schemas"
)

const commandPrefix = "sandstate.cmd."

// parse reads a message whose subject starts with prefix. Even beside an error
// it returns a command with as much as it understood.
func parse(m *nats.Msg, prefix string) (*command, error) {
	c := &command{body: m.Data, received: time.Now(), forwarded: prefix != commandPrefix}
	headerErr := c.readHeaders(m.Header)
	if err := cmp.Or(c.readSubject(strings.TrimPrefix(m.Subject, prefix)), headerErr); err != nil {
		return c, err
	}
	if c.forwarded && (c.verb == verbRecover || c.verb == verbEvict) {
		c.key = ""
		return c, nil
	}
	verb, known := peerVerbs[c.verb]
	if !known || !c.forwarded {
		if verb, known = protocol.Lookup(c.address.Kind, c.verb); !known {
			return c, unknownVerb(c.address.Kind, c.verb)
		}
	}
	if system := c.address.Namespace == schemas.SystemNamespace; verb.Operator && !system {
		return c, schemas.Errorf(schemas.CodeForbidden, "%s %s is for operators: send it in the namespace %s", verb.Kind, verb.Name, schemas.SystemNamespace)
	} else if system && !verb.Operator {
		return c, schemas.CheckName("namespace", c.address.Namespace)
	}
	c.request = reflect.New(verb.Request).Interface()
	if err := protocol.Decode(m.Data, c.request); err != nil {
		return c, err
	}
	if create, ok := c.request.(*schemas.CreateRequest); ok {
		c.asked = *create
	}
	if err := protocol.Normalize(c.request); err != nil {
		return c, err
	}
	// Only the last piece of a write changes anything for good.
	if _, more := pieceOf(c.request); more {
		c.key, c.upload = "", c.key
		return c, nil
	}
	if !verb.Keyed {
		c.key = ""
		return c, nil
	}
	c.key = cmp.Or(c.key, rand.Text())
	return c, c.takeDigest()
}

func (c *command) readSubject(rest string) error {
	t := strings.Split(rest, ".")
	switch {
	case len(t) == 3 && t[2] == schemas.VerbList:
		c.address, c.verb = schemas.Address{Namespace: t[0], Kind: t[1]}, t[2]
		return protocol.CheckNamespace(t[0])
	case len(t) != 4:
		return schemas.Errorf(schemas.CodeInvalid,
			"bad subject %.200q: a command goes to %s<namespace>.<kind>.<name>.<verb>, and a name has no dots", commandPrefix+rest, commandPrefix)
	}
	c.address, c.verb = schemas.Address{Namespace: t[0], Kind: t[1], Name: t[2]}, t[3]
	if c.verb == schemas.VerbList {
		return schemas.Errorf(schemas.CodeInvalid, "list takes no name: send it to %s<namespace>.<kind>.list", commandPrefix)
	}
	return cmp.Or(protocol.CheckNamespace(t[0]), schemas.CheckName(fmt.Sprintf("%.20s", t[1]), t[2]))
}

func unknownVerb(kind, name string) error {
	var verbs, kinds []string
	for _, v := range protocol.Verbs {
		if v.Kind == kind {
			verbs = append(verbs, v.Name)
		} else if !slices.Contains(kinds, v.Kind) {
			kinds = append(kinds, v.Kind)
		}
	}
	if len(verbs) == 0 {
		return schemas.Errorf(schemas.CodeInvalid, "unknown kind %.80q: the kinds are %s", kind, strings.Join(kinds, ", "))
	}
	return schemas.Errorf(schemas.CodeInvalid, "unknown verb %.80q: the kind %s has %s", name, kind, strings.Join(verbs, ", "))
}

// readHeaders ignores the case of names, which NATS itself does not.
func (c *command) readHeaders(h nats.Header) (err error) {
	var wakes, uid, writer string
	known := map[string]*string{
		schemas.HeaderIdempotencyKey: &c.key, schemas.HeaderRequestID: &c.requestID, schemas.HeaderActor: &c.actor, headerWakes: &wakes, headerUID: &uid,
		headerWriter: &writer,
	}
	for name, values := range h {
		for canonical, into := range known {
			if !strings.EqualFold(name, canonical) {
				continue
			}
			for _, value := range values {
				err = cmp.Or(err, setHeader(into, canonical, strings.TrimSpace(value)))
			}
		}
	}
	c.requestID = cmp.Or(c.requestID, c.key, rand.Text())
	if c.looked = c.forwarded; c.looked {
		c.uid = uid
		if name, uid, ok := strings.Cut(writer, " "); ok {
			c.writer = &schemas.Writer{Name: name, UID: uid}
		}
		c.wakes, _ = strconv.ParseUint(wakes, 10, 64) // zero is the careful reading
	}
	return err
}

func setHeader(into *string, name, value string) error {
	switch {
	case len(value) > protocol.MaxHeader:
		return schemas.Errorf(schemas.CodeTooLarge, "the header %s is %d bytes and the limit is %d", name, len(value), protocol.MaxHeader)
	case !utf8.ValidString(value) || strings.ContainsFunc(value, unicode.IsControl):
		return schemas.Errorf(schemas.CodeInvalid, "the header %s must be plain text", name)
	case *into != "" && *into != value:
		return schemas.Errorf(schemas.CodeInvalid, "the header %s has two values", name)
	}
	*into = value
	return nil
}

package service

import (
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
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
	"github.com/sandstate/sandstate/internal/repair"
	"github.com/sandstate/sandstate/internal/runner"
	"github.com/sandstate/sandstate/internal/sandbox"
	"github.com/sandstate/sandstate/schemas"
)

const commandPrefix = "sandstate.cmd."

// The verbs that hosts send only to each other, or to themselves.
const (
	verbRecover    = "recover"
	verbEvict      = "evict"
	verbExpire     = "expire"
	verbPrune      = "prune"
	verbPin        = "pin"
	verbSpawn      = "spawn"
	verbGrowVolume = "grow_volume"
	verbTick       = "tick"
	verbSweep      = "sweep"
	verbChange     = "change"
	verbArrive     = "arrive"
)

// peerVerbs describes those that travel with a body.
var peerVerbs = map[string]protocol.Verb{
	verbPrune:  {Request: reflect.TypeFor[pruneRequest]()},
	verbTick:   {Request: reflect.TypeFor[runner.TickRequest]()},
	verbSweep:  {Request: reflect.TypeFor[sweepRequest]()},
	verbChange: {Request: reflect.TypeFor[packed]()},
	verbArrive: {Request: reflect.TypeFor[schemas.Empty]()},
	verbPin:    {Request: reflect.TypeFor[pinRequest](), Keyed: true},
	verbSpawn:  {Request: reflect.TypeFor[spawnRequest](), Keyed: true},
}

// command is one request on its way through this host.
type command struct {
	address schemas.Address
	verb    string
	body    []byte
	// request points to the decoded body.
	request any
	// asked is a create's request before its defaults were filled in.
	asked    schemas.CreateRequest
	received time.Time
	// prefer is where a fork would like this child to start.
	prefer sandbox.Owner

	// uid, if set, is the only sandbox of that name that the command is for.
	uid string

	requestID, actor string
	// writer is set if the command comes from inside that sandbox.
	writer *schemas.Writer
	// key is set if the verb honours one, and digest is then of the request.
	key, digest string

	// forwarded commands come from a peer, and are not sent on again.
	forwarded bool
	// looked says that wakes has been set, at the first look at the log.
	looked bool
	// wakes names the one rest that the command is sure to end: it is the value
	// of restOf for the state first seen, or zero.
	wakes uint64
	// sentAt is the log's sequence when the command first went to a host.
	sentAt uint64
	// upload is the key that a write's last piece is going to have.
	upload string
	// replayed says that the key had been used before the command arrived.
	replayed bool
	// flushed says that an rm has tried to stop its sandbox.
	flushed bool
	// checker keeps what a repair has read, from one attempt to the next.
	checker *repair.Checker
}

// restOf tells one stretch of being paused or stopped from the next.
func restOf(s sandbox.State) uint64 {
	if s.Status == schemas.StateRunning {
		return 0
	}
	return s.LastOwner.Epoch + 1
}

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

// pieceOf returns where a request that may be one piece of many names its transfer, and
// whether another follows.
func pieceOf(request any) (transfer *string, more bool) {
	switch r := request.(type) {
	case *schemas.WriteRequest:
		return &r.Transfer, r.More
	case *schemas.DriveWriteRequest:
		return &r.Transfer, r.More
	case *schemas.StorePutRequest:
		return &r.Transfer, r.More
	case *schemas.StoreAppendRequest:
		return &r.Transfer, r.More
	}
	return new(string), false
}

func (c *command) takeDigest() error {
	transfer, _ := pieceOf(c.request)
	name := *transfer
	*transfer = "" // an upload that is made again has a new name
	data, err := protocol.Marshal(protocol.Canonical(c.request))
	*transfer = name
	c.digest = hash(data)
	return err
}

func hash(data []byte) string {
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:16])
}

func (c *command) keyHash() string { return hash([]byte(c.key)) }

func (c *command) keyReused(first schemas.Key) error {
	return schemas.Errorf(schemas.CodeConflict,
		"this idempotency key was used for another %s on %s %q: give each request its own", first.Verb, c.address.Kind, c.address.Name)
}

// operation is the same for all the copies of one keyed command.
func (c *command) operation() string { return hash([]byte(c.key + "\n" + c.digest)) }

// cause is for the event that settles the command. A request that may hold
// secrets leaves its digest out, since a guess could be checked against it.
func (c *command) cause() sandbox.Cause {
	cause := sandbox.Cause{RequestID: c.requestID, Actor: c.actor}
	if c.key == "" {
		return cause
	}
	cause.Key = &schemas.Key{Hash: c.keyHash(), Verb: c.verb, Digest: c.digest}
	switch r := c.request.(type) {
	case *schemas.ExecRequest, *schemas.WriteRequest:
		cause.Key.Digest = ""
	case *schemas.CreateRequest:
		if len(r.Env) > 0 {
			cause.Key.Digest = ""
		}
	case *schemas.SetRequest:
		if len(r.Env) > 0 {
			cause.Key.Digest = ""
		}
	}
	return cause
}

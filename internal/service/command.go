package service

import (
	"crypto/sha256"
	"encoding/hex"
	"reflect"
	"time"

	"github.com/sandstate/sandstate/internal/protocol"
	"github.com/sandstate/sandstate/internal/repair"
	"github.com/sandstate/sandstate/internal/runner"
	"github.com/sandstate/sandstate/internal/sandbox"
	"github.com/sandstate/sandstate/schemas"
)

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

package guestproto

import (
	"crypto/rand"
	"strconv"
	"time"
)

// VersionRelay is the first revision whose agent makes calls of its own, and mounts
// Init.Drives. An earlier one skips that field, so the host has to ask first.
const VersionRelay = 4

// MaxCalls is how many of a guest's calls its host works on at once.
const MaxCalls = 16

// MaxCommand bounds the body of a [Command].
const MaxCommand = 768 << 10

// Socket is where programs in the guest reach its agent, over HTTP.
const Socket = "/run/sandstate/socket"

// Exchange gives a guest the answer to one of its calls, if any, and waits for its
// next call. Only the host ever begins a call on the link, and so bounds these.
type Exchange struct {
	// Epoch and Attempt rise whenever answers may have been lost. The guest then
	// hands out again all the calls that have none.
	Epoch   uint64  `msgpack:"epoch"`
	Attempt uint64  `msgpack:"attempt"`
	Answer  *Answer `msgpack:"answer,omitempty"`
}

// Call is one of a command and a call on a drive. It may be made more than once.
type Call struct {
	ID      uint64     `msgpack:"id"`
	Command *Command   `msgpack:"command,omitempty"`
	Drive   *DriveCall `msgpack:"drive,omitempty"`
}

// Answer has the field that goes with its call.
type Answer struct {
	ID    uint64      `msgpack:"id"`
	Reply *Reply      `msgpack:"reply,omitempty"`
	Drive *DriveReply `msgpack:"drive,omitempty"`
}

// Command is a request to the guest's socket. The host alone interprets it, so a
// guest that was saved long ago has every verb of today.
type Command struct {
	Path string `msgpack:"path"`
	// Key is its idempotency key.
	Key  string `msgpack:"key"`
	Body []byte `msgpack:"body,omitempty"`
}

// Reply is an HTTP status and a body of JSON.
type Reply struct {
	Status int    `msgpack:"status"`
	Body   []byte `msgpack:"body"`
}

// Unique names a change or a transfer. It has the time too, since two restores of one
// snapshot draw the same numbers until they are reseeded.
func Unique() string { return rand.Text() + strconv.FormatInt(time.Now().UnixNano(), 36) }

package service

import (
	"errors"
	"sync"

	"github.com/nats-io/nats.go"

	"github.com/sandstate/sandstate/schemas"
)

// The bounds on the commands that one host works on at once.
const (
	maxInFlight      = 16384
	maxPerSandbox    = 1024
	maxBytesInFlight = 64 << 20
)

var (
	errBusy = schemas.Errorf(schemas.CodeUnavailable, "the host has too many commands in flight: send it again shortly")
	// errRepeat marks a copy of a command whose reply is still to come.
	errRepeat = errors.New("already in flight")
)

// inFlight counts the commands being worked on.
type inFlight struct {
	working sync.WaitGroup

	mu         sync.Mutex
	closed     bool
	total      int
	bytes      int
	perSandbox map[schemas.Address]int
	awaited    map[delivery]bool
}

// delivery is the same for all the copies that a caller sends of one command.
type delivery struct{ subject, reply, requestID string }

func newInFlight() *inFlight {
	return &inFlight{perSandbox: map[schemas.Address]int{}, awaited: map[delivery]bool{}}
}

// enter admits a command, which must call leave when it is done.
func (f *inFlight) enter(m *nats.Msg, c *command) (leave func(), err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	d, size := delivery{m.Subject, m.Reply, c.requestID}, len(m.Data)
	busy := f.total >= maxInFlight || f.perSandbox[c.address] >= maxPerSandbox || f.bytes+size > maxBytesInFlight
	switch {
	case f.closed:
		return nil, errGoing
	case m.Reply != "" && f.awaited[d]:
		return nil, errRepeat
	case busy && (!relieves(c.verb) || f.total >= 2*maxInFlight):
		return nil, errBusy
	}
	f.awaited[d] = true
	f.count(c.address, 1, size)
	return func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		delete(f.awaited, d)
		f.count(c.address, -1, -size)
	}, nil
}

// relieves picks the verbs that end whatever the other commands wait for.
func relieves(verb string) bool {
	return verb == schemas.VerbRemove || verb == schemas.VerbStop || verb == schemas.VerbKill || verb == verbEvict
}

func (f *inFlight) count(address schemas.Address, commands, bytes int) {
	f.working.Add(commands)
	f.total, f.bytes = f.total+commands, f.bytes+bytes
	if f.perSandbox[address] += commands; f.perSandbox[address] == 0 {
		delete(f.perSandbox, address)
	}
}

// close admits no more, and waits for those in flight.
func (f *inFlight) close() {
	f.mu.Lock()
	f.closed = true
	f.mu.Unlock()
	f.working.Wait()
}

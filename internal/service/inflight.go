package service

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/sandstate/sandstate/schemas"
)

// The bounds on the commands that one host works on at once.
const (
	maxInFlight      = 16384
	maxPerSandbox    = 1024
	maxBytesInFlight = 64 << 20
	// maxAlike bounds those that wait without limit for the same thing. The
	// oldest makes way, since its caller is the likeliest to have gone.
	maxAlike = 32
)

var (
	errBusy       = schemas.Errorf(schemas.CodeUnavailable, "the host has too many commands in flight: send it again shortly")
	errSuperseded = schemas.Errorf(schemas.CodeUnavailable, "newer commands wait for the same process: send it again with the same Idempotency-Key")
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
	alike      map[string][]*context.CancelCauseFunc
}

// delivery is the same for all the copies that a caller sends of one command.
type delivery struct{ subject, reply, requestID string }

func newInFlight() *inFlight {
	return &inFlight{perSandbox: map[schemas.Address]int{}, awaited: map[delivery]bool{}, alike: map[string][]*context.CancelCauseFunc{}}
}

// enter admits a command, which must call leave when it is done.
func (f *inFlight) enter(ctx context.Context, m *nats.Msg, c *command) (_ context.Context, leave func(), err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	d, size := delivery{m.Subject, m.Reply, c.requestID}, len(m.Data)
	busy := f.total >= maxInFlight || f.perSandbox[c.address] >= maxPerSandbox || f.bytes+size > maxBytesInFlight
	switch {
	case f.closed:
		return nil, nil, errGoing
	case m.Reply != "" && f.awaited[d]:
		return nil, nil, errRepeat
	case busy && (!relieves(c.verb) || f.total >= 2*maxInFlight):
		return nil, nil, errBusy
	}
	f.awaited[d] = true
	f.count(c.address, 1, size)
	ctx, cancel := context.WithCancelCause(ctx)
	group := endlessWait(m, c)
	if group != "" {
		if f.alike[group] = append(f.alike[group], &cancel); len(f.alike[group]) > maxAlike {
			(*f.alike[group][0])(errSuperseded)
			f.alike[group] = f.alike[group][1:]
		}
	}
	return ctx, func() {
		cancel(nil)
		f.mu.Lock()
		defer f.mu.Unlock()
		if f.alike[group] = slices.DeleteFunc(f.alike[group], func(c *context.CancelCauseFunc) bool { return c == &cancel }); len(f.alike[group]) == 0 {
			delete(f.alike, group)
		}
		delete(f.awaited, d)
		f.count(c.address, -1, -size)
	}, nil
}

// endlessWait names what a command waits for, if it may do so for good.
func endlessWait(m *nats.Msg, c *command) string {
	switch r := c.request.(type) {
	case *schemas.ExecRequest:
		return m.Subject + " " + c.key
	case *schemas.WaitRequest:
		if r.Wait <= 0 || time.Duration(r.Wait) > maxPoll {
			return m.Subject + " " + r.ID
		}
	}
	return ""
}

// relieves picks the verbs that find and end whatever other commands wait for.
func relieves(verb string) bool {
	return slices.Contains([]string{
		schemas.VerbGet, schemas.VerbPS, schemas.VerbKill, schemas.VerbPause, schemas.VerbStop, schemas.VerbRemove, verbEvict,
		schemas.VerbRenew, schemas.VerbSignal, schemas.VerbCancel,
	}, verb)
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

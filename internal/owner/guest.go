package owner

import (
	"context"
	"errors"
	"time"

	"github.com/sandstate/sandstate/internal/guestproto"
	"github.com/sandstate/sandstate/internal/record"
	"github.com/sandstate/sandstate/internal/sandbox"
	"github.com/sandstate/sandstate/schemas"
)

// exitGrace is how long a signal or the end of input waits for its process to
// exit, so that the two share a snapshot.
const exitGrace = time.Second

// Exec logs and starts a process, and returns its id. A program that cannot
// start leaves no event. digest is of the request.
func (r *Run) Exec(ctx context.Context, cause sandbox.Cause, digest string, spec guestproto.Spec, p schemas.ProcessEvent) (string, error) {
	check, again := spec, p.Retry || p.Restart
	check.Input = nil
	if err := tell(ctx, r, func(ctx context.Context) error { return r.vm.Guest.Check(ctx, check) }); err != nil {
		return "", err
	}
	request := record.Request{Digest: digest, Exec: &check}
	if again {
		request.Exec = &spec
	}
	owner, done := r.uploads.begin()
	defer done()
	cause, err := r.describe(ctx, owner, cause, request, again)
	if err != nil {
		return "", err
	}
	return onActor(ctx, r, func(a *actor) (string, error) {
		change, err := a.view.State.StartProcess(p)
		if err == nil {
			err = a.append(cause, change)
		}
		if err != nil {
			return "", err
		}
		r.launch(change.Data.Process.ID, spec)
		return change.Data.Process.ID, nil
	})
}

// describe stores a request and binds the key to it. Unless the request is
// needed later, full storage does not keep the sandbox from running commands.
func (r *Run) describe(ctx context.Context, owner string, cause sandbox.Cause, request record.Request, needed bool) (sandbox.Cause, error) {
	key := *cause.Key
	var err error
	key.Record, err = record.PutRequest(ctx, r.actor.host.Store, owner, request)
	if cause.Key = &key; schemas.CodeOf(err) == schemas.CodeStorageFull && !needed {
		err = nil
	}
	return cause, err
}

// Detach returns once the start of a process is acknowledged.
func (r *Run) Detach(ctx context.Context, cause sandbox.Cause, id string) error {
	s := r.State()
	if p := s.Process(id); p == nil || p.State != schemas.ProcessRunning || (s.Holds(p) && !s.Snapshot.Unsynced) {
		return nil
	}
	return r.acknowledge(ctx, cause.Unkeyed(), nil)
}

// Output reads a piece of a process's output from the guest.
func (r *Run) Output(ctx context.Context, req guestproto.OutputRequest) (guestproto.Output, error) {
	return call(ctx, r, req.Wait, func(ctx context.Context) (guestproto.Output, error) { return r.vm.Guest.Output(ctx, req) })
}

// OutputEnd returns the cursor after a process's output so far.
func (r *Run) OutputEnd(ctx context.Context, id string) (guestproto.Cursor, error) {
	return call(ctx, r, 0, func(ctx context.Context) (guestproto.Cursor, error) { return r.vm.Guest.End(ctx, id) })
}

// ResizeTerminal sets the size of a process's terminal.
func (r *Run) ResizeTerminal(ctx context.Context, req guestproto.ResizeRequest) error {
	err := tell(ctx, r, func(ctx context.Context) error { return r.vm.Guest.Resize(ctx, req) })
	if schemas.CodeOf(err) == schemas.CodeNotFound { // it has just ended
		return nil
	}
	return err
}

// Stdin offers a piece of input for up to wait, and reports whether it was taken.
func (r *Run) Stdin(ctx context.Context, req guestproto.StdinRequest, wait time.Duration) (bool, error) {
	offer, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	err := tell(offer, r, func(ctx context.Context) error {
		return r.vm.Guest.Feed(ctx, req)
	})
	switch {
	case errors.Is(err, context.DeadlineExceeded):
		return false, nil
	case schemas.CodeOf(err) == schemas.CodeNotFound: // it has just ended
		return true, nil
	}
	if err == nil && req.EOF {
		err = r.secureInput(ctx, req.ID)
	}
	return err == nil, err
}

// secureInput returns once no recovery can take a process back to before the end
// of its input. Lost input shows as a gap at the next piece, but after the last
// there is none, and the process would wait for ever.
func (r *Run) secureInput(ctx context.Context, id string) (err error) {
	if r.exitsSoon(ctx, id) {
		err = r.Await(ctx, id)
	} else {
		err = r.submit(ctx, &step{cause: r.causeOf(id), always: true})
	}
	if schemas.CodeOf(err) == schemas.CodeStorageFull {
		return nil // the sandbox still runs commands, and their exits report it
	}
	return err
}

// Signal signals a process's session, and returns once that is acknowledged.
func (r *Run) Signal(ctx context.Context, cause sandbox.Cause, req guestproto.SignalRequest) error {
	id, signal := req.ID, req.Signal
	err := tell(ctx, r, func(ctx context.Context) error { return r.vm.Guest.Signal(ctx, req) })
	if schemas.CodeOf(err) == schemas.CodeNotFound { // it has just ended
		return errors.Join(r.Await(ctx, id), ErrMoved)
	} else if err != nil {
		return err
	}
	exited := r.exitsSoon(ctx, id)
	if err := r.acknowledge(ctx, cause, func(s sandbox.State) sandbox.Change { return s.SignalProcess(id, signal) }); err != nil || !exited {
		return err
	}
	return r.Await(ctx, id)
}

func (r *Run) exitsSoon(ctx context.Context, id string) bool {
	grace, cancel := context.WithTimeout(ctx, exitGrace)
	defer cancel()
	_, err := r.vm.Guest.Wait(grace, id)
	return err == nil || schemas.CodeOf(err) == schemas.CodeNotFound
}

// Write sends a piece of an upload. The last one returns once it is acknowledged.
func (r *Run) Write(ctx context.Context, cause sandbox.Cause, digest string, req guestproto.WriteRequest) (schemas.WriteReply, error) {
	result, err := call(ctx, r, time.Minute, func(ctx context.Context) (guestproto.WriteResult, error) { return r.vm.Guest.Write(ctx, req) })
	reply := schemas.WriteReply{Path: result.Path, Size: result.Size}
	if err != nil || req.More {
		return reply, err
	}
	owner, done := r.uploads.begin()
	defer done()
	if cause, err = r.describe(ctx, owner, cause, record.Request{Digest: digest}, false); err != nil {
		return reply, err
	}
	return reply, r.acknowledge(ctx, cause, func(s sandbox.State) sandbox.Change { return s.WriteFile(reply) })
}

// Read reads a piece of a file or of a folder's tar.
func (r *Run) Read(ctx context.Context, req guestproto.ReadRequest) (guestproto.ReadResult, error) {
	return call(ctx, r, time.Minute, func(ctx context.Context) (guestproto.ReadResult, error) { return r.vm.Guest.Read(ctx, req) })
}

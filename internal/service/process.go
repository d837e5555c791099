package service

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sandstate/sandstate/internal/guestproto"
	"github.com/sandstate/sandstate/internal/manifest"
	"github.com/sandstate/sandstate/internal/owner"
	"github.com/sandstate/sandstate/internal/protocol"
	"github.com/sandstate/sandstate/internal/record"
	"github.com/sandstate/sandstate/internal/sandbox"
	"github.com/sandstate/sandstate/schemas"
)

const (
	// stdinOffer is how long a piece of input waits for its process to read.
	stdinOffer = 2 * time.Second
	// listedEnded is how many ended processes a list shows, so that it fits a reply.
	listedEnded = 128
	// maxArgv bounds the JSON of one process's arguments in a list.
	maxArgv = 1 << 10
)

func noProcess(id string) error {
	return schemas.Errorf(schemas.CodeNotFound, "there is no process %q: `ps` lists those that run and the last %d that ended", id, listedEnded)
}

// process finds a process. One that a deletion interrupted is still found, so
// that whoever follows it learns of that.
func (a *attempt) process(id string) (*sandbox.Process, error) {
	p := a.State.Process(id)
	if err := a.State.CheckExists(a.address.Name); err != nil && (p == nil || p.State != schemas.ProcessInterrupted) {
		return nil, err
	}
	if p == nil {
		return nil, noProcess(id)
	}
	return p, nil
}

func (a *attempt) ps(ctx context.Context) (any, error) {
	s := a.State
	if err := s.CheckExists(a.address.Name); err != nil {
		return nil, err
	}
	listed := slices.Clone(s.Running)
	if a.request.(*schemas.PSRequest).All {
		// One that a rollback has revived is listed as it is now.
		listed = slices.DeleteFunc(append(listed, s.Ended[max(0, len(s.Ended)-listedEnded):]...), func(p *sandbox.Process) bool { return s.Process(p.ID) != p })
	}
	slices.SortFunc(listed, sandbox.ByStart)
	list := schemas.ProcessList{Processes: make([]schemas.Process, len(listed))}
	var g errgroup.Group
	g.SetLimit(8)
	for i, p := range listed {
		list.Processes[i] = p.Process
		if p.Key.Record == "" {
			continue
		}
		g.Go(func() error {
			request, err := record.GetRequest(ctx, a.Store, p.Key.Record)
			if request.Exec != nil {
				list.Processes[i].Argv = cutArgv(request.Exec.Argv)
			}
			if schemas.CodeOf(err) == schemas.CodeCorrupt {
				return nil // the id is still needed, to kill it
			}
			return err
		})
	}
	return list, g.Wait()
}

func cutArgv(argv []string) (cut []string) {
	room := maxArgv
	for _, arg := range argv {
		room -= len(`"",`)
		for i, r := range arg {
			quoted, _ := protocol.Marshal(string(r)) // a string always encodes
			if room -= len(quoted) - len(`""`); room < 0 {
				return append(cut, arg[:i]+"…")
			}
		}
		if room < 0 {
			return append(cut, "…")
		}
		cut = append(cut, arg)
	}
	return cut
}

func (a *attempt) planWait(ctx context.Context) (any, error) {
	req := a.request.(*schemas.WaitRequest)
	p, err := a.process(req.ID)
	if err != nil {
		return nil, err
	}
	if p.State != schemas.ProcessRunning {
		return p.Process, a.damaged(p)
	}
	return a.needGuestUntil(ctx, req.Passive, cmp.Or(a.waitDeadline(), time.Now().Add(pausedPatience)), p.Process)
}

// waitDeadline is zero for a wait with no limit.
func (a *attempt) waitDeadline() time.Time {
	if wait := a.request.(*schemas.WaitRequest).Wait; wait > 0 {
		return a.received.Add(time.Duration(wait))
	}
	return time.Time{}
}

func (a *attempt) wait(ctx context.Context) (any, error) {
	r, err := a.run(ctx)
	if err != nil {
		return nil, err
	}
	return awaitUntil(ctx, r, a.request.(*schemas.WaitRequest).ID, a.waitDeadline())
}

func (a *attempt) planKill(ctx context.Context) (any, error) {
	req := a.request.(*schemas.KillRequest)
	p, err := a.process(req.ID)
	if err != nil {
		return nil, err
	}
	if p.State != schemas.ProcessRunning {
		return p.Process, nil
	}
	signal, _ := strconv.Atoi(req.Signal) // it is normalized
	if ends := signal == int(syscall.SIGTERM) || signal == int(syscall.SIGKILL); ends && a.State.Status == schemas.StateStopped && !a.held() {
		return nil, cmp.Or(adviseRepair(a.endService(ctx, p.ID)), owner.ErrMoved)
	}
	return a.needGuest(ctx)
}

// endService needs no boot, since the service may be what makes every boot fail.
// It leaves the manifest too, from which a fork or a rollback would start it.
func (a *attempt) endService(ctx context.Context, id string) error {
	return a.changeStopped(ctx, func(ctx context.Context, owner string) (sandbox.Change, error) {
		m, err := manifest.Get(ctx, a.Store, a.State.Snapshot.Manifest)
		if err != nil {
			return sandbox.Change{}, err
		}
		m = m.Cold()
		m.Processes = slices.DeleteFunc(m.Processes, func(p manifest.Process) bool { return p.ID == id })
		stored, err := manifest.Put(ctx, a.Store, owner, m)
		return a.State.EndService(id, stored), err
	})
}

func (a *attempt) kill(ctx context.Context) (any, error) {
	req := a.request.(*schemas.KillRequest)
	signal, err := strconv.Atoi(req.Signal)
	if err != nil {
		return nil, err
	}
	r, err := a.run(ctx)
	if err != nil {
		return nil, err
	}
	if err := r.Signal(ctx, a.cause(), guestproto.SignalRequest{ID: req.ID, Signal: signal, Operation: a.inGuest(a.operation())}); err != nil {
		return nil, err
	}
	if p := r.State().Process(req.ID); p != nil {
		return p.Process, nil
	}
	return nil, owner.ErrMoved
}

func (a *attempt) planStdin(ctx context.Context) (any, error) {
	req := a.request.(*schemas.StdinRequest)
	p, err := a.process(req.ID)
	switch {
	case err != nil:
		return nil, err
	case p.State == schemas.ProcessInterrupted:
		return nil, a.interrupted(p)
	case p.State == schemas.ProcessExited:
		return schemas.StdinReply{Accepted: true}, nil
	}
	return a.needGuestUntil(ctx, req.Passive, a.received.Add(stdinOffer), schemas.StdinReply{})
}

func (a *attempt) stdin(ctx context.Context) (any, error) {
	req := a.request.(*schemas.StdinRequest)
	r, err := a.run(ctx)
	if err != nil {
		return nil, err
	}
	piece := guestproto.StdinRequest{ID: req.ID, Writer: req.Writer, Offset: req.Offset, Data: req.DataBase64, EOF: req.EOF}
	accepted, err := r.Stdin(ctx, piece, stdinOffer)
	return schemas.StdinReply{Accepted: accepted}, err
}

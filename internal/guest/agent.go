// Package guest is the agent that runs in every sandbox and answers its host.
//
// It joins the link to the process table and the file transfers. All that
// changes the machine itself is behind [System], so the agent also runs as an
// ordinary process.
package guest

import (
	"context"
	"errors"
	"io"
	"maps"
	"sync"
	"syscall"
	"time"

	"github.com/sandstate/sandstate/internal/codec"
	"github.com/sandstate/sandstate/internal/guest/mount"
	"github.com/sandstate/sandstate/internal/guest/proc"
	"github.com/sandstate/sandstate/internal/guest/relay"
	"github.com/sandstate/sandstate/internal/guest/transfer"
	"github.com/sandstate/sandstate/internal/guestproto"
	"github.com/sandstate/sandstate/internal/link"
)

// System is the machine that the agent runs on.
type System interface {
	SetClock(time.Time) error
	// Reseed returns once the kernel's generator depends on entropy.
	Reseed(entropy []byte) error
	Identify(hostname, uid string) error
	// MountVolumes mounts those of the volumes that it has not mounted before.
	MountVolumes(paths []string) error
	// Sync succeeds once all that was written before is on the disks.
	Sync() (guestproto.Survey, error)
	// Survey is like Sync, but leaves a failed write for Sync to report too.
	Survey() (guestproto.Survey, error)
	Free(guestproto.FreeRequest) (guestproto.FreeResult, error)
}

// part is a group of methods with a state of its own.
type part struct {
	methods map[guestproto.Method]method
	// init and close may be nil. init follows the rest of an Init, which is
	// repeated within an epoch when the environment changes.
	init  func(guestproto.Init) error
	close func()
}

// Agent answers a host's calls.
type Agent struct {
	system  System
	procs   *proc.Table
	files   *transfer.Files
	relay   *relay.Relay
	drives  *mount.Drives
	parts   []part
	link    *link.Server
	methods map[guestproto.Method]method
	initMu  sync.Mutex
}

// New returns an agent whose commands and relative paths start in home.
func New(system System, home string) *Agent {
	a := &Agent{system: system, procs: proc.NewTable(home), files: transfer.New(home), relay: relay.New()}
	a.link, a.methods = link.NewServer(a.handle), a.routes()
	a.parts = []part{a.activity(), a.terminals(), a.paths(), a.network(), a.ports(), a.outside()}
	for _, p := range a.parts {
		maps.Copy(a.methods, p.methods)
	}
	return a
}

// Serve answers on conn until it fails, then closes it. Calls, processes and
// transfers carry on, for the next conn.
func (a *Agent) Serve(conn io.ReadWriteCloser) error { return a.link.Serve(conn) }

// Close cancels calls, abandons transfers and kills processes. Every Serve must
// have returned.
func (a *Agent) Close() {
	a.link.EndSession()
	for _, p := range a.parts {
		if p.close != nil {
			p.close()
		}
	}
	a.files.Close()
	a.procs.Close()
}

func (a *Agent) routes() map[guestproto.Method]method {
	return map[guestproto.Method]method{
		guestproto.MethodPing: query(func(guestproto.Empty) (guestproto.Pong, error) {
			return guestproto.Pong{Version: guestproto.Version}, nil
		}),
		guestproto.MethodInit:  action(a.init),
		guestproto.MethodClock: action(func(c guestproto.Clock) error { return a.system.SetClock(time.Unix(0, c.Now)) }),
		guestproto.MethodSync:  query(a.sync),
		guestproto.MethodCheck: action(a.procs.Check),
		guestproto.MethodStart: action(a.start),
		guestproto.MethodProcesses: query(func(guestproto.Empty) (guestproto.ProcessList, error) {
			return guestproto.ProcessList{Processes: a.procs.List()}, nil
		}),
		guestproto.MethodWait: blocking(func(ctx context.Context, t guestproto.Target) (guestproto.Process, error) {
			return a.procs.Wait(ctx, t.ID)
		}),
		guestproto.MethodSignal: action(a.procs.Signal),
		guestproto.MethodStdin: blocking(func(ctx context.Context, r guestproto.StdinRequest) (guestproto.Empty, error) {
			return guestproto.Empty{}, a.procs.Stdin(ctx, r)
		}),
		guestproto.MethodPoll:  blocking(a.procs.Poll),
		guestproto.MethodFetch: query(a.procs.Fetch),
		guestproto.MethodForget: action(func(t guestproto.Target) error {
			a.procs.Forget(t.ID)
			return nil
		}),
		guestproto.MethodWrite:  query(a.files.Write),
		guestproto.MethodRead:   query(a.files.Read),
		guestproto.MethodSurvey: query(func(guestproto.Empty) (guestproto.Survey, error) { return a.system.Survey() }),
		guestproto.MethodFree:   query(a.system.Free),
	}
}

func (a *Agent) init(req guestproto.Init) error {
	a.initMu.Lock()
	defer a.initMu.Unlock()
	if err := a.procs.Init(req.Epoch, req.Env); err != nil {
		return err
	}
	a.procs.Unattend(req.Unattended)
	a.files.SetEpoch(req.Epoch)
	if err := a.system.Reseed(req.Entropy); err != nil {
		return err
	}
	if err := guestproto.CheckVolumes(req.Volumes); err != nil {
		return err
	}
	if err := a.system.MountVolumes(req.Volumes); err != nil {
		return err
	}
	for _, p := range a.parts {
		if p.init != nil {
			if err := p.init(req); err != nil {
				return err
			}
		}
	}
	return a.system.Identify(req.Hostname, req.UID)
}

func (a *Agent) handle(ctx context.Context, request link.Message) link.Message {
	id := guestproto.Method(request.Code)
	m, known := a.methods[id]
	if !known {
		return failure(guestproto.Errorf(guestproto.CodeIncompatible,
			"this sandbox's agent speaks protocol %d, which has no %s: copy its files to a new sandbox, of an image with a newer agent", guestproto.Version, id))
	}
	result, err := m(ctx, request.Body)
	if err != nil {
		return failure(err)
	}
	body, err := codec.Marshal(result)
	if err != nil {
		return failure(err)
	}
	return link.Message{Code: guestproto.ReplyOK, Body: body}
}

func failure(err error) link.Message {
	e, coded := errors.AsType[*guestproto.Error](err)
	if !coded {
		e = &guestproto.Error{Code: guestproto.CodeInternal, Message: err.Error()}
		if errors.Is(err, syscall.ENOSPC) {
			e.Code = guestproto.CodeStorageFull
		}
	}
	body, _ := codec.Marshal(e) // an Error always encodes
	return link.Message{Code: guestproto.ReplyError, Body: body}
}

// method takes a request's body and returns the result to encode.
type method func(ctx context.Context, body []byte) (any, error)

func blocking[Arg, Result any](call func(context.Context, Arg) (Result, error)) method {
	return func(ctx context.Context, body []byte) (any, error) {
		var arg Arg
		if err := codec.Unmarshal(body, &arg); err != nil {
			return nil, guestproto.Errorf(guestproto.CodeInvalid, "the guest cannot read the request: %v", err)
		}
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		return call(ctx, arg)
	}
}

func query[Arg, Result any](call func(Arg) (Result, error)) method {
	return blocking(func(_ context.Context, arg Arg) (Result, error) { return call(arg) })
}

func action[Arg any](call func(Arg) error) method {
	return query(func(arg Arg) (guestproto.Empty, error) { return guestproto.Empty{}, call(arg) })
}

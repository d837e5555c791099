package service

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sandstate/sandstate/events"
	"github.com/sandstate/sandstate/internal/lease"
	"github.com/sandstate/sandstate/internal/owner"
	"github.com/sandstate/sandstate/internal/sandbox"
	"github.com/sandstate/sandstate/internal/wait"
	"github.com/sandstate/sandstate/schemas"
)

// stuckGrace is added to three leases to give how long a command may go round
// without anything happening. A dead host is known as such well within that.
const stuckGrace = 30 * time.Second

// errNeedsHost means that the log alone cannot answer.
var errNeedsHost = errors.New("the command needs a host")

// attempt is one try at a command, on one view of its sandbox.
type attempt struct {
	*Node
	*command
	view
	// damage is set if the view had to be salvaged, which only rm and repair do.
	damage string
	// claim is the lease of whoever holds the sandbox, if anyone does.
	claim lease.Record
	// needs is for placement. Verbs that start a sandbox in their own way set it.
	needs *sandbox.Needs
}

// handler is the two halves of a verb. Either returns [owner.ErrMoved] to have
// the command tried again.
type handler struct {
	// fromLog runs on any host. It answers, or returns errNeedsHost.
	fromLog func(*attempt, context.Context) (any, error)
	// onHost then runs where the sandbox runs, or is to run.
	onHost func(*attempt, context.Context) (any, error)
	// outcome, if set, answers a retry from the event that settled the command.
	outcome func(*attempt, context.Context, schemas.SandboxEvent) (any, error)
}

func handlerOf(verb string) handler {
	switch verb {
	case schemas.VerbCreate:
		return handler{fromLog: (*attempt).planCreate, onHost: (*attempt).create}
	case schemas.VerbPause:
		return handler{fromLog: (*attempt).planPause, onHost: (*attempt).pause}
	case schemas.VerbResume:
		return handler{fromLog: (*attempt).planResume, onHost: (*attempt).resume}
	case schemas.VerbMove:
		return handler{fromLog: (*attempt).planMove, onHost: (*attempt).move}
	case verbArrive:
		return handler{fromLog: (*attempt).planArrive, onHost: (*attempt).arrive}
	case schemas.VerbStop:
		return handler{fromLog: (*attempt).planStop, onHost: (*attempt).stop}
	case schemas.VerbSet:
		return handler{fromLog: (*attempt).planSet, onHost: (*attempt).set}
	case schemas.VerbHold:
		return handler{fromLog: (*attempt).planHold, onHost: (*attempt).hold}
	case verbExpire:
		return handler{fromLog: (*attempt).expire}
	case verbRecover:
		return handler{fromLog: (*attempt).planRecover, onHost: (*attempt).recover}
	case schemas.VerbExec:
		return handler{fromLog: (*attempt).planExec, onHost: (*attempt).exec}
	case schemas.VerbLogs:
		return handler{fromLog: (*attempt).planLogs, onHost: (*attempt).logs}
	case schemas.VerbWait:
		return handler{fromLog: (*attempt).planWait, onHost: (*attempt).wait}
	case schemas.VerbKill:
		return handler{fromLog: (*attempt).planKill, onHost: (*attempt).kill}
	case schemas.VerbStdin:
		return handler{fromLog: (*attempt).planStdin, onHost: (*attempt).stdin}
	case schemas.VerbWrite:
		return handler{fromLog: (*attempt).planWrite, onHost: (*attempt).write}
	case schemas.VerbRead:
		return handler{fromLog: (*attempt).needGuest, onHost: (*attempt).read}
	case schemas.VerbPS:
		return handler{fromLog: (*attempt).ps}
	case schemas.VerbRemove:
		return handler{fromLog: (*attempt).remove}
	case schemas.VerbRepair:
		return handler{fromLog: (*attempt).repair}
	case schemas.VerbCheckpoint:
		return keeps((*attempt).naming)
	case schemas.VerbCheckpoints:
		return handler{fromLog: (*attempt).checkpoints}
	case schemas.VerbRemoveCheckpoint:
		return handler{fromLog: (*attempt).removeCheckpoint}
	case schemas.VerbRollback:
		return handler{fromLog: (*attempt).planRollback, onHost: (*attempt).rollBack}
	case schemas.VerbRecall:
		return handler{fromLog: (*attempt).planRecall, onHost: (*attempt).recall, outcome: (*attempt).recallOutcome}
	case schemas.VerbDiff:
		return handler{fromLog: (*attempt).planDiff}
	case schemas.VerbVerify:
		return handler{fromLog: (*attempt).planVerify}
	case schemas.VerbFork:
		return keeps((*attempt).forking)
	case verbSpawn:
		return handler{fromLog: (*attempt).planSpawn, onHost: (*attempt).spawn}
	case verbPin:
		return keeps((*attempt).pinning)
	case schemas.VerbAttachVolume:
		return handler{fromLog: (*attempt).attachVolume}
	case schemas.VerbDetachVolume:
		return handler{fromLog: (*attempt).detachVolume}
	case verbGrowVolume:
		return handler{fromLog: (*attempt).growVolume}
	}
	for _, more := range []func(string) handler{fileHandler, terminalHandler, portHandler} {
		if h := more(verb); h.fromLog != nil {
			return h
		}
	}
	panic("no handler for the verb " + verb)
}

func (n *Node) dispatch(ctx context.Context, c *command) (any, error) {
	if err := n.checkRoom(ctx, c); err != nil {
		return nil, err
	}
	page, _ := c.request.(*schemas.PageRequest)
	switch kind, namespace := c.address.Kind, c.address.Namespace; {
	case kind == schemas.KindHost && c.verb == schemas.VerbList:
		return n.listHosts(ctx)
	case kind == schemas.KindHost:
		return n.persist(ctx, func() (any, error) { return n.tryDrain(ctx, c) })
	case kind == schemas.KindQuota:
		return n.persist(ctx, func() (any, error) { return n.tryQuota(ctx, c) })
	case kind == schemas.KindAudit:
		return n.audit(ctx, c)
	case kind == schemas.KindUsage:
		return n.listUsage(ctx, namespace, page)
	case kind == schemas.KindVolume && page != nil:
		return n.listVolumes(ctx, namespace, page)
	case kind == schemas.KindImage && page != nil:
		return n.listImages(ctx, namespace, page)
	case kind == schemas.KindStore && page != nil:
		return n.listStores(ctx, namespace, page)
	case kind == schemas.KindDrive && page != nil:
		return n.listDrives(ctx, namespace, page)
	case isTable(kind) && c.verb != schemas.VerbEvents:
		return n.persist(ctx, func() (any, error) { return n.tryTable(ctx, c) })
	case c.verb == verbPrune:
		n.Store.Forget(c.request.(*pruneRequest).Erased)
		return schemas.Empty{}, nil
	case kind == schemas.KindVolume:
		return n.persist(ctx, func() (any, error) { return n.tryVolume(ctx, c) })
	case kind == schemas.KindImage:
		return n.persist(ctx, func() (any, error) { return n.tryImage(ctx, c) })
	case kind == schemas.KindWorker:
		return n.persist(ctx, func() (any, error) { return n.tryPoll(ctx, c) })
	case kind == schemas.KindRun && c.verb == schemas.VerbList:
		return n.listRuns(ctx, namespace, c.request.(*schemas.RunListRequest))
	case kind == schemas.KindRun && c.verb != schemas.VerbEvents:
		return n.persist(ctx, func() (any, error) { return n.tryRun(ctx, c) })
	case kind == schemas.KindStorage:
		return n.persist(ctx, func() (any, error) { return n.tryCollect(ctx, c) })
	case c.verb == schemas.VerbList:
		return n.listSandboxes(ctx, namespace, c.request.(*schemas.ListRequest))
	case c.verb == schemas.VerbGet:
		return n.get(ctx, c.address)
	case c.verb == schemas.VerbEvents:
		return n.events(ctx, c.address, c.request.(*schemas.EventsRequest))
	case c.verb == verbEvict:
		return schemas.Empty{}, n.evictHere(ctx, c.address)
	default:
		return n.route(ctx, c)
	}
}

// route tries a command until it has an outcome.
func (n *Node) route(ctx context.Context, c *command) (any, error) {
	refusals := refusals{}
	var seen [2]uint64
	for progress, pause := time.Now(), time.Duration(0); ; {
		a, began := &attempt{Node: n, command: c}, time.Now()
		reply, err := a.try(ctx, refusals)
		if !errors.Is(err, owner.ErrMoved) || ctx.Err() != nil || errors.Is(err, errElsewhere) {
			return reply, err
		}
		period := max(n.Lease.Period(), time.Duration(a.claim.Period))
		stage := [2]uint64{a.State.Owner.Epoch, restOf(a.State)}
		if a.Sequence() > 0 && (stage != seen || time.Since(began) > period/2) {
			seen, progress, pause = stage, time.Now(), 0
		} else if time.Since(progress) > 3*period+stuckGrace {
			return nil, stuck(err)
		}
		if !wait.For(ctx, pause) {
			return nil, ctx.Err()
		}
		pause = longer(pause)
	}
}

func longer(pause time.Duration) time.Duration {
	return min(2*pause+2*time.Millisecond, 250*time.Millisecond)
}

func stuck(err error) error {
	return schemas.Errorf(schemas.CodeUnavailable, "no host has been able to take the command: %v", err)
}

func (a *attempt) try(ctx context.Context, refusals refusals) (any, error) {
	if err := a.look(ctx); err != nil {
		return nil, again(err)
	}
	if a.uid != "" && a.uid != a.State.UID {
		return nil, schemas.Errorf(schemas.CodeNotFound, "sandbox %q has been replaced", a.address.Name)
	}
	if reply, settled, err := a.replay(ctx); settled || err != nil {
		return reply, err
	}
	h := handlerOf(a.verb)
	if reply, err := h.fromLog(a, ctx); !errors.Is(err, errNeedsHost) {
		return reply, err
	}
	if a.held() {
		return a.sendTo(ctx, a.claim.Host, h)
	}
	host, err := a.place(ctx, refusals)
	if err != nil {
		return nil, err
	}
	reply, err := a.sendTo(ctx, host, h)
	if !a.forwarded && refusals.note(host, err) {
		return nil, owner.ErrMoved
	}
	return reply, err
}

// look reads the sandbox's log, and its owner's lease.
func (a *attempt) look(ctx context.Context) (err error) {
	salvage := a.verb == schemas.VerbRepair
	if a.verb == schemas.VerbRemove {
		a.view, err = a.views.load(ctx, a.address)
		salvage = schemas.CodeOf(err) == schemas.CodeCorrupt
	} else if !salvage {
		a.view, err = a.views.fresh(ctx, a.address)
	}
	if salvage {
		a.view, a.damage, err = a.Log.Salvage(ctx, a.address)
	}
	if err != nil {
		return adviseRepair(err)
	}
	if !a.looked {
		a.looked, a.wakes = true, restOf(a.State)
		_, a.replayed = a.State.Key(a.keyHash())
	}
	if a.State.Claimed() {
		a.claim, err = a.Lease.Peers.Find(ctx, a.State.Owner.Incarnation)
	}
	return err
}

func adviseRepair(err error) error {
	if schemas.CodeOf(err) != schemas.CodeCorrupt {
		return err
	}
	return fmt.Errorf("%w (`repair` gets past the damage, and `rm` still works)", err)
}

// held reports whether a host that is not known to be dead has claimed the sandbox.
func (a *attempt) held() bool { return a.State.Claimed() && !a.claim.Ended() }

// orphaned reports whether the sandbox ran on a host that is dead.
func (a *attempt) orphaned() bool { return a.State.Status == schemas.StateRunning && !a.held() }

// append stores a change that needs no VM.
func (a *attempt) append(ctx context.Context, cause sandbox.Cause, change sandbox.Change) error {
	e, err := change.Event(cause)
	if err != nil {
		return err
	}
	if !a.Lease.Valid() {
		return again(errFenced)
	}
	if a.view, err = a.Log.Append(ctx, a.view, e); errors.Is(err, events.ErrConflict) {
		return owner.ErrMoved
	}
	return err
}

// park lays a dead host's sandbox to rest on its newest snapshot.
func (a *attempt) park(ctx context.Context, cause sandbox.Cause, reason, detail string) error {
	failure := sandbox.Failure{Reason: schemas.ReasonHostLost, Host: a.State.Owner.Host, LastAlive: a.claim.RenewedAt}
	return a.append(ctx, cause, a.State.Park(failure, reason, detail))
}

func (a *attempt) describe() schemas.Sandbox { return a.State.Describe(a.address) }

// again has the command tried again if err may pass.
func again(err error) error {
	if schemas.CodeOf(err) == schemas.CodeUnavailable {
		return passing{err}
	}
	return err
}

// passing is an [owner.ErrMoved] that keeps the words of its cause.
type passing struct{ error }

func (passing) Is(target error) bool { return target == owner.ErrMoved }

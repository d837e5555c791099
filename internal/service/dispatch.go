package service

import (
	"context"

	"github.com/sandstate/sandstate/schemas"
)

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

package service

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"

	"github.com/sandstate/sandstate/internal/record"
	"github.com/sandstate/sandstate/internal/sandbox"
	"github.com/sandstate/sandstate/schemas"
)

var errForgotten = schemas.Errorf(schemas.CodeInterrupted, "so many commands have passed this one that its outcome is no longer known")

// replay gives the first outcome of a command whose key has been used. An exec
// and an unfinished create have none yet, and go on to their handlers.
func (a *attempt) replay(ctx context.Context) (reply any, settled bool, err error) {
	key, used := a.State.Key(a.keyHash())
	switch {
	case a.key == "":
		return nil, false, nil
	case !used && a.sentAt > 0 && a.State.MayHaveForgotten(a.verb, a.sentAt):
		return nil, false, errForgotten
	case !used:
		return nil, false, nil
	}
	if err := a.checkSame(ctx, key); err != nil {
		return nil, false, again(err)
	}
	first := a.State.CommandByKey(key.Hash)
	if first == nil || first.Pending {
		return nil, false, nil
	}
	if a.verb == schemas.VerbFork && a.State.PinAt(first.Sequence) != nil {
		reply, err = a.driveFork(ctx, first.Sequence)
		return reply, true, err
	}
	reply, err = a.outcome(ctx, first)
	return reply, true, again(err)
}

func (a *attempt) checkSame(ctx context.Context, key schemas.Key) error {
	digest := key.Digest
	if key.Record != "" && key.Verb == a.verb {
		request, err := record.GetRequest(ctx, a.Store, key.Record)
		if err != nil && schemas.CodeOf(err) != schemas.CodeCorrupt {
			return err
		}
		digest = request.Digest
	}
	// With the record erased or never stored, the key alone has to do.
	if key.Verb != a.verb || (digest != "" && digest != a.digest) {
		return a.keyReused(key)
	}
	return nil
}

// eventAt returns the data of one of a sandbox's events.
func (n *Node) eventAt(ctx context.Context, address schemas.Address, sequence uint64) (data schemas.SandboxEvent, err error) {
	page, _, err := n.Log.Read(ctx, address, sequence-1, 1)
	if err == nil && (len(page) == 0 || page[0].Sequence != sequence || json.Unmarshal(page[0].Data, &data) != nil) {
		err = unreadable(sequence)
	}
	return data, err
}

func unreadable(sequence uint64) error {
	return schemas.Errorf(schemas.CodeCorrupt, "event %d, which holds the first outcome, is unreadable", sequence)
}

func (a *attempt) outcome(ctx context.Context, first *sandbox.Command) (any, error) {
	if h := handlerOf(a.verb); h.outcome != nil {
		d, err := a.eventAt(ctx, a.address, first.Sequence)
		if err != nil {
			return nil, err
		}
		return h.outcome(a, ctx, d)
	}
	switch a.verb {
	case verbPin, schemas.VerbRemoveCheckpoint:
		return schemas.Empty{}, nil
	case schemas.VerbWrite, schemas.VerbVerify, schemas.VerbFork, schemas.VerbRollback:
		return a.outcomeInEvent(ctx, first.Sequence)
	}
	then, err := a.stateAt(ctx, first.Sequence)
	if err != nil {
		return nil, err
	}
	switch a.verb {
	case schemas.VerbKill:
		id := a.request.(*schemas.KillRequest).ID
		if p := cmp.Or(a.State.Process(id), then.Process(id)); p != nil {
			return p.Process, nil
		}
		return nil, noProcess(id)
	case schemas.VerbCheckpoint:
		if c := then.CheckpointAt(first.Sequence); c != nil {
			return then.DescribeCheckpoint(c), nil
		}
		return nil, unreadable(first.Sequence)
	case schemas.VerbCreate, verbSpawn:
		if !then.Exists() {
			return nil, deletedAtBirth(a.address)
		}
	}
	return then.Describe(a.address), nil
}

func deletedAtBirth(address schemas.Address) error {
	return schemas.Errorf(schemas.CodeInterrupted, "sandbox %q was deleted while it was being created", address.Name)
}

func (a *attempt) stateAt(ctx context.Context, sequence uint64) (sandbox.State, error) {
	if sequence == a.Sequence() {
		return a.State, nil
	}
	then, err := a.Log.LoadAt(ctx, a.address, sequence)
	return then.State, err
}

func (a *attempt) outcomeInEvent(ctx context.Context, sequence uint64) (any, error) {
	switch d, err := a.eventAt(ctx, a.address, sequence); {
	case err != nil:
		return nil, err
	case d.File != nil:
		return d.File, nil
	case d.Verification != nil:
		return verdict(*d.Verification, "")
	case a.verb == schemas.VerbFork && d.Pin != nil:
		return nil, fmt.Errorf("%w: `ls` shows the children that were made", errPinExpired)
	case a.verb == schemas.VerbFork:
		return schemas.Fork{Children: d.Children}, nil
	case a.verb == schemas.VerbRollback && d.Checkpoint != nil:
		return a.rollbackOutcome(ctx, sequence, d)
	}
	return nil, unreadable(sequence)
}

package service

import (
	"context"
	"encoding/json"

	"github.com/sandstate/sandstate/internal/record"
	"github.com/sandstate/sandstate/internal/sandbox"
	"github.com/sandstate/sandstate/schemas"
)

// replay gives the first outcome of a command whose key has been used. An exec
// and an unfinished create have none yet, and go on to their handlers.
func (a *attempt) replay(ctx context.Context) (reply any, settled bool, err error) {
	key, used := a.State.Key(a.keyHash())
	switch {
	case a.key == "":
		return nil, false, nil
	case !used && a.sentAt > 0 && a.State.MayHaveForgotten(a.verb, a.sentAt):
		return nil, false, schemas.Errorf(schemas.CodeInterrupted, "so many commands have passed this one that its outcome is no longer known")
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
		return schemas.Errorf(schemas.CodeConflict, "this idempotency key was used for another %s on sandbox %q: give each request its own", key.Verb, a.address.Name)
	}
	return nil
}

func (a *attempt) outcome(ctx context.Context, first *sandbox.Command) (any, error) {
	if a.verb == schemas.VerbWrite {
		page, _, err := a.Log.Read(ctx, a.address, first.Sequence-1, 1)
		if err != nil {
			return nil, err
		}
		var data schemas.SandboxEvent
		if len(page) == 0 || page[0].Sequence != first.Sequence || json.Unmarshal(page[0].Data, &data) != nil || data.File == nil {
			return nil, schemas.Errorf(schemas.CodeCorrupt, "event %d, which holds the first outcome, is unreadable", first.Sequence)
		}
		return data.File, nil
	}
	then, err := a.Log.LoadAt(ctx, a.address, first.Sequence)
	if err != nil {
		return nil, err
	}
	if kill, ok := a.request.(*schemas.KillRequest); ok {
		for _, s := range []sandbox.State{a.State, then.State} {
			if p := s.Process(kill.ID); p != nil {
				return p.Process, nil
			}
		}
		return nil, noProcess(kill.ID)
	}
	if a.verb == schemas.VerbCreate && !then.State.Exists() {
		return nil, schemas.Errorf(schemas.CodeInterrupted, "sandbox %q was deleted while it was being created", a.address.Name)
	}
	return then.State.Describe(a.address), nil
}

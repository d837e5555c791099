package runner

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/sandstate/sandstate/internal/protocol"
	"github.com/sandstate/sandstate/internal/run"
	"github.com/sandstate/sandstate/internal/runlog"
	"github.com/sandstate/sandstate/schemas"
)

// historyPage is how many entries a page has at most.
const historyPage = 1000

// sealedInput is what a step's event has of its input. It is a permanent format.
type sealedInput struct {
	Digest string `json:"digest"`
	Text   string `json:"text"`
}

// sealedBlock is the part of a block that the log must not show. It is a permanent format.
type sealedBlock struct {
	Recorded *schemas.Call `json:"recorded,omitempty"`
	Replayed *schemas.Call `json:"replayed,omitempty"`
	Message  string        `json:"message,omitempty"`
}

func (j *job) get(ctx context.Context, req *schemas.RunGetRequest) (out schemas.Run, err error) {
	t, err := j.read(ctx)
	if err == nil && req.Wait > 0 {
		t.View, err = j.await(ctx, time.Duration(req.Wait), func(s run.State) bool { return s.Status != req.While })
	}
	s := t.State
	if err = cmp.Or(err, s.CheckExists(t.name)); err != nil {
		return out, err
	}
	out = s.Describe(j.Address)
	if s.Block != nil {
		out.Block, err = t.openBlock(*s.Block)
	}
	if err = cmp.Or(err, t.ring().Open(ctx, s.Input, &out.Input)); err == nil {
		out.Outcome, err = t.openOutcome(s.Result, s.Failure, schemas.MaxPiece-len(out.Input))
	}
	return out, t.unlessRemoved(err)
}

// unlessRemoved explains missing objects by a removal since the turn's view.
func (t *turn) unlessRemoved(err error) error {
	if schemas.CodeOf(err) == schemas.CodeCorrupt {
		if v, stale := t.look(t.ctx, t.handle); stale == nil && (!v.State.Exists() || v.State.UID != t.State.UID) {
			return schemas.Errorf(schemas.CodeNotFound, "run %q was deleted", t.name)
		}
	}
	return err
}

func (t *turn) openBlock(b run.Block) (*schemas.Block, error) {
	var private sealedBlock
	err := t.ring().Open(t.ctx, b.Private, &private)
	return &schemas.Block{
		Reason: b.Reason, Detail: b.Detail, Step: b.Step, Recorded: private.Recorded, Replayed: private.Replayed, Message: private.Message,
	}, err
}

// openOutcome leaves a result that is in objects to the piece verb, unless it fits room.
func (t *turn) openOutcome(result, failure *schemas.Payload, room int) (out schemas.Outcome, err error) {
	if result == nil {
		return out, t.ring().Open(t.ctx, failure, &out.Failure)
	}
	pieces := len(result.Objects)
	if pieces == 0 || (pieces == 1 && room > 0) {
		out.Result, err = t.ring().Bytes(t.ctx, *result)
	}
	if pieces > 0 && (out.Result == nil || len(out.Result) > room) {
		out.Result, out.ResultPieces = nil, pieces
	}
	return out, err
}

func (t *turn) openCall(step schemas.StepEvent) (schemas.Call, error) {
	var input sealedInput
	err := t.ring().Open(t.ctx, &step.Input, &input)
	return schemas.Call{Kind: step.Kind, Name: step.Name, InputDigest: input.Digest, Input: input.Text}, err
}

func (t *turn) openStep(step schemas.StepEvent, room int) (out schemas.Step, err error) {
	out = run.DescribeStep(step)
	if out.Call, err = t.openCall(step); err == nil && step.Kind != schemas.StepCheck && step.Kind != schemas.StepGoal {
		out.Outcome, err = t.openOutcome(step.Result, step.Failure, room)
	}
	return out, err
}

func cursor(p runlog.Place) string { return fmt.Sprintf("%d:%d", p.Stretch, p.Sequence) }

func (j *job) history(ctx context.Context, req *schemas.HistoryRequest) (schemas.History, error) {
	page := schemas.History{Entries: []schemas.Entry{}}
	var after runlog.Place
	_, _ = fmt.Sscanf(req.After, "%d:%d", &after.Stretch, &after.Sequence) // it has to print back the same
	if req.After != "" && (req.After != cursor(after) || after.Stretch < 0) {
		return page, schemas.Errorf(schemas.CodeInvalid, "after must be the next of the page before, not %.40q", req.After)
	}
	t, err := j.read(ctx)
	if err = cmp.Or(err, t.State.CheckExists(t.name)); err != nil {
		return page, err
	}
	size := 0
	for r, err := range runlog.Walk(ctx, j.Log, t.View, after) {
		var entry schemas.Entry
		var encoded []byte
		if err == nil {
			entry, err = t.openEntry(r)
		}
		if err == nil {
			encoded, err = protocol.Marshal(entry)
		}
		size += len(encoded) + 1
		// What precedes damage is given, and the next page reports it.
		if len(page.Entries) > 0 && (err != nil || size > protocol.MaxBody || len(page.Entries) == historyPage) {
			page.Next = cursor(after)
			break
		} else if err != nil {
			return page, t.unlessRemoved(err)
		}
		page.Entries, after = append(page.Entries, entry), r.Place
	}
	return page, nil
}

func (t *turn) openEntry(r runlog.Record) (entry schemas.Entry, err error) {
	d := r.Data
	entry = schemas.Entry{
		Run: r.Address.Name, Sequence: r.Sequence, Time: r.Time, Type: r.Type, Actor: r.Actor,
		To: d.To, Reason: d.Reason, Worker: d.Worker, Conditions: d.Conditions, Waived: d.Waived,
	}
	if d.Signal != nil {
		entry.Signal = d.Signal.Name
	}
	if d.Sandbox != nil {
		entry.Snapshot = d.Sandbox.Snapshot.Manifest
	}
	if d.Block != nil {
		entry.Block, err = t.openBlock(run.Block{Reason: d.Reason, Detail: d.Detail, BlockEvent: *d.Block})
	}
	if d.Step != nil && err == nil {
		entry.Step = new(schemas.Step)
		*entry.Step, err = t.openStep(*d.Step, 0)
	}
	return entry, err
}

func (j *job) piece(ctx context.Context, req *schemas.PieceRequest) (piece schemas.Piece, err error) {
	t, err := j.read(ctx)
	if err = cmp.Or(err, t.State.CheckExists(t.name)); err != nil {
		return piece, err
	}
	result := t.State.Result
	if req.Step != "" {
		step, err := t.recorded(req.Step)
		if result = nil; err != nil {
			return piece, err
		} else if step != nil {
			result = step.Result
		}
	}
	switch {
	case result == nil || req.Index < 0 || req.Index >= max(1, len(result.Objects)):
		return piece, schemas.Errorf(schemas.CodeNotFound, "run %q has no such result, or that has no piece %d", t.name, req.Index)
	case len(result.Objects) > 0:
		result = &schemas.Payload{Objects: result.Objects[req.Index : req.Index+1]}
	}
	piece.DataBase64, err = t.ring().Bytes(ctx, *result)
	return piece, t.unlessRemoved(err)
}

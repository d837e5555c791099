package runner

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"unicode/utf8"

	"github.com/sandstate/sandstate/internal/failpoint"
	"github.com/sandstate/sandstate/internal/protocol"
	"github.com/sandstate/sandstate/internal/tag"
	"github.com/sandstate/sandstate/schemas"
)

func (j *job) put(ctx context.Context, req *schemas.PutRequest) (reply schemas.PutReply, err error) {
	t, err := j.read(ctx)
	if err = cmp.Or(err, t.State.CheckEpoch(t.name, req.Epoch)); err == nil {
		reply.ID, err = j.Store.Put(ctx, t.claimTag(), req.DataBase64)
	}
	return reply, err
}

// claimTag is for what the present worker uploads.
func (t *turn) claimTag() string { return tag.Claim(t.Address(), t.State.Claim.Epoch, 0) }

// sealReport stores a result or a failure. It first checks all of a result that has
// come in pieces, so that nothing becomes durable which cannot be read back.
func (t *turn) sealReport(r schemas.Report) (result, failure *schemas.Payload, err error) {
	switch {
	case r.Failure != nil:
		failure, err = t.seal(r.Failure)
		return nil, failure, err
	case len(r.Pieces) == 0:
		result, err = t.seal(r.Result)
		return result, nil, err
	}
	var whole []byte
	for _, id := range r.Pieces {
		o, err := t.Store.Stat(t.ctx, id)
		if schemas.CodeOf(err) == schemas.CodeNotFound || (err == nil && o.Owner != t.claimTag()) {
			err = schemas.Errorf(schemas.CodeInvalid, "%s is not a piece that put has stored under this claim", id)
		}
		var piece []byte
		if err == nil {
			piece, err = t.Store.Get(t.ctx, id)
		}
		if err != nil {
			return nil, nil, err
		}
		if whole = append(whole, piece...); len(whole) > protocol.MaxResult {
			return nil, nil, schemas.Errorf(schemas.CodeTooLarge, "the result is over the limit of %v", schemas.Size(protocol.MaxResult))
		}
	}
	if (!utf8.Valid(whole) || !json.Valid(whole)) && !failpoint.Planted("result-unchecked") {
		return nil, nil, schemas.Errorf(schemas.CodeInvalid, "the pieces of the result are not JSON")
	}
	// A reply carries a result of one piece, and so nests it one level deeper.
	if len(r.Pieces) == 1 && json.Valid(whole) && !json.Valid(slices.Concat([]byte("["), whole, []byte("]"))) {
		return nil, nil, schemas.Errorf(schemas.CodeInvalid, "the result is nested too deeply")
	}
	return &schemas.Payload{Objects: r.Pieces}, nil, nil
}

// checkSameOutcome accepts only a repeat of the report that ended a step.
func (t *turn) checkSameOutcome(step schemas.StepEvent, r schemas.Report) error {
	recorded, err := t.openOutcome(step.Result, step.Failure, schemas.MaxPiece)
	switch {
	case err != nil:
		return err
	case r.Failure != nil && recorded.Failure != nil && *r.Failure == *recorded.Failure,
		len(r.Pieces) > 0 && step.Result != nil && slices.Equal(r.Pieces, step.Result.Objects),
		r.Result != nil && recorded.Result != nil && sameJSON(r.Result, recorded.Result):
		return nil
	}
	return schemas.Errorf(schemas.CodeConflict, "step %s, %q, has ended with another outcome", step.ID, step.Name)
}

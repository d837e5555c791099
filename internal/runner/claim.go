package runner

import (
	"cmp"
	"context"
	"fmt"
	"strconv"

	"github.com/sandstate/sandstate/internal/failpoint"
	"github.com/sandstate/sandstate/internal/run"
	"github.com/sandstate/sandstate/schemas"
)

func (j *job) claim(ctx context.Context, req *schemas.ClaimRequest) (schemas.Claim, error) {
	return decide(ctx, j, func(t *turn) (claim schemas.Claim, err error) {
		s, settled, err := t.firstUse()
		if !settled {
			err = t.take(req)
			s = t.State
		}
		if err != nil {
			return claim, err
		}
		claim = schemas.Claim{Epoch: s.Claim.Epoch, UID: s.UID, Lease: s.Claim.Lease, Fresh: s.Steps+len(s.Open) == 0, Unchecked: s.Unchecked()}
		if s.UID == t.State.UID {
			err = t.ring().Open(t.ctx, t.State.Input, &claim.Input)
		}
		return claim, err
	})
}

func (t *turn) take(req *schemas.ClaimRequest) error {
	if err := t.fire(); err != nil {
		return err
	}
	s := t.State
	if s.Status == schemas.RunRunning && failpoint.Planted("claim-steals") {
		s.Status = schemas.RunReady
	}
	change, err := s.Take(t.name, *req)
	if err != nil {
		return err
	}
	return t.conclude(change, t.ring())
}

// renew stores nothing. It tells whichever host keeps the time, before any read
// that could hold it up.
func (j *job) renew(ctx context.Context, epoch uint64) error {
	if err := j.Conn.Publish(renewalPrefix+j.Address.String(), strconv.AppendUint(nil, epoch, 10)); err != nil {
		return schemas.Errorf(schemas.CodeUnavailable, "cannot pass the renewal on: %v", err)
	}
	t, err := j.read(ctx)
	return cmp.Or(err, t.State.CheckEpoch(t.name, epoch))
}

func (j *job) release(ctx context.Context, req *schemas.ReleaseRequest) (schemas.Run, error) {
	return j.steer(ctx, func(t *turn) error {
		if err := t.State.CheckEpoch(t.name, req.Epoch); err != nil {
			return err
		}
		if req.Block == "" {
			return t.conclude(t.State.Release(schemas.ReasonRequested, req.Awaiting), t.ring())
		}
		private, err := t.seal(sealedBlock{Message: req.Block})
		if err != nil {
			return err
		}
		detail := fmt.Sprintf("its worker cannot go on: `sandstate run show %s` says why, and `sandstate run resume %[1]s` tries again", t.name)
		return t.conclude(t.State.Halt(schemas.BlockWorker, detail, schemas.BlockEvent{Private: private}), t.ring())
	})
}

func (j *job) complete(ctx context.Context, req *schemas.CompleteRequest) (any, error) {
	return j.Host.Join(ctx, fmt.Sprintf("%s complete %s %s", j.Address, j.Cause.Key.Hash, j.Cause.Key.Digest), func(ctx context.Context) (any, error) {
		// The goals take long, so they are judged between two turns.
		var goals *verdict
		var judge *run.State
		for {
			done, err := j.steer(ctx, func(t *turn) error {
				s := t.State
				if err := s.CheckWorker(t.name, req.Epoch); err != nil {
					return err
				}
				if err := t.checkAllReached("", req.Steps); err != nil {
					return err
				}
				if req.Failure == nil && s.Sandbox != nil && goals == nil {
					judge = &s
					return nil
				}
				return t.end(req.Report, cmp.Or(goals, &verdict{}))
			})
			if err != nil || judge == nil {
				return done, err
			}
			if goals, err = j.judge(ctx, *judge, schemas.StepGoal); err != nil {
				return nil, err
			}
			judge = nil
		}
	})
}

func (t *turn) end(report schemas.Report, goals *verdict) error {
	if len(goals.failed) > 0 {
		return t.refute(schemas.BlockGoalFailed, goals)
	}
	result, failure, err := t.sealReport(report)
	if err != nil {
		return err
	}
	return t.conclude(t.State.Complete(result, failure, goals.results), t.ring())
}

package client

import (
	"context"
	"iter"

	"github.com/sandstate/sandstate/schemas"
)

// Checkpoint keeps the sandbox's present state under a name, until that is
// removed. It does not wake the sandbox.
func (s *Sandbox) Checkpoint(ctx context.Context, req schemas.CheckpointRequest, opts ...CallOption) (schemas.Checkpoint, error) {
	return call[schemas.Checkpoint](ctx, s.exchange(), s.command(schemas.VerbCheckpoint, req).changing(opts))
}

// Checkpoints lists the checkpoints that the sandbox retains, oldest first.
func (s *Sandbox) Checkpoints(ctx context.Context) ([]schemas.Checkpoint, error) {
	return gather(pages(ctx, s.client,
		func(string) command { return s.command(schemas.VerbCheckpoints, schemas.Empty{}) },
		func(p schemas.CheckpointList) ([]schemas.Checkpoint, string) { return p.Checkpoints, "" }))
}

// RemoveCheckpoint gives up a checkpoint. Forks and images made of it carry on.
func (s *Sandbox) RemoveCheckpoint(ctx context.Context, name string, opts ...CallOption) error {
	req := schemas.CheckpointRemoveRequest{Checkpoint: name}
	_, err := call[schemas.Empty](ctx, s.exchange(), s.command(schemas.VerbRemoveCheckpoint, req).changing(opts))
	return err
}

// Rollback takes the sandbox back to a checkpoint. The result's Undo names a
// checkpoint of the state that it left.
func (s *Sandbox) Rollback(ctx context.Context, req schemas.RollbackRequest, opts ...CallOption) (schemas.Rollback, error) {
	return call[schemas.Rollback](ctx, s.exchange(), s.command(schemas.VerbRollback, req).changing(opts))
}

// Recall takes the sandbox to a snapshot that a [Store.Batch] has kept. It is a rollback
// if the sandbox exists, and otherwise makes it.
func (s *Sandbox) Recall(ctx context.Context, req schemas.RecallRequest, opts ...CallOption) (schemas.Rollback, error) {
	return call[schemas.Rollback](ctx, s.exchange(), s.command(schemas.VerbRecall, req).changing(opts))
}

// Diff yields the files that differ between a checkpoint and the present. The
// paths are the guest's, and may hold any character. An error is the last thing
// that it yields.
func (s *Sandbox) Diff(ctx context.Context, checkpoint string) iter.Seq2[schemas.FileChange, error] {
	return pages(ctx, s.client,
		func(after string) command {
			return s.command(schemas.VerbDiff, schemas.DiffRequest{Checkpoint: checkpoint, After: after})
		},
		func(p schemas.Diff) ([]schemas.FileChange, string) { return p.Changes, p.Next })
}

// Verify checks a snapshot's hashes and filesystems, and resumes it in a
// throwaway VM. One that fails is [schemas.CodeCorrupt].
func (s *Sandbox) Verify(ctx context.Context, req schemas.VerifyRequest, opts ...CallOption) (schemas.Verification, error) {
	return call[schemas.Verification](ctx, s.exchange(), s.command(schemas.VerbVerify, req).changing(opts))
}

// Fork starts new sandboxes that carry on from this one, and returns a result
// for each name in the order asked. The error is for the fork as a whole: a
// child that could not be made has its own.
func (s *Sandbox) Fork(ctx context.Context, req schemas.ForkRequest, opts ...CallOption) ([]schemas.Child, error) {
	fork, err := call[schemas.Fork](ctx, s.exchange(), s.command(schemas.VerbFork, req).changing(opts))
	return fork.Children, err
}

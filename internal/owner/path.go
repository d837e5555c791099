package owner

import (
	"context"
	"time"

	"github.com/sandstate/sandstate/internal/guestproto"
	"github.com/sandstate/sandstate/internal/sandbox"
	"github.com/sandstate/sandstate/schemas"
)

// treePatience bounds a change that may remove or copy a whole tree.
const treePatience = time.Hour

// Stat describes a path in the guest.
func (r *Run) Stat(ctx context.Context, req guestproto.StatRequest) (guestproto.FileInfo, error) {
	return call(ctx, r, 0, func(ctx context.Context) (guestproto.FileInfo, error) { return r.vm.Guest.Stat(ctx, req) })
}

// List reads one page of a folder.
func (r *Run) List(ctx context.Context, req guestproto.ListRequest) (guestproto.Listing, error) {
	return call(ctx, r, time.Minute, func(ctx context.Context) (guestproto.Listing, error) { return r.vm.Guest.List(ctx, req) })
}

// ChangePath changes a path, and returns once that is acknowledged.
func (r *Run) ChangePath(ctx context.Context, cause sandbox.Cause, verb string, req guestproto.ChangeRequest) (schemas.FileOperation, error) {
	var patience time.Duration
	if req.Recursive || req.Action == guestproto.ActionMove {
		patience = treePatience
	}
	result, err := call(ctx, r, patience, func(ctx context.Context) (guestproto.ChangeResult, error) { return r.vm.Guest.Change(ctx, req) })
	if err != nil {
		return schemas.FileOperation{}, err
	}
	op := schemas.FileOperation{Verb: verb, Path: result.Path, To: result.To}
	if req.Action == guestproto.ActionChmod {
		op.Mode = &req.Mode
	}
	return op, r.acknowledge(ctx, cause, func(s sandbox.State) sandbox.Change { return s.ChangeFile(op) })
}

package client

import (
	"context"
	"time"

	"github.com/sandstate/sandstate/schemas"
)

// Set changes the fields that req names, and wakes nothing. CPUs, memory and disk
// change only while the sandbox is stopped.
func (s *Sandbox) Set(ctx context.Context, req schemas.SetRequest, opts ...CallOption) (schemas.Sandbox, error) {
	return s.change(ctx, schemas.VerbSet, req, opts)
}

// Hold wakes the sandbox and keeps it from pausing for idleness for d. A hold
// that ends later stays as it is.
func (s *Sandbox) Hold(ctx context.Context, d time.Duration, opts ...CallOption) (schemas.Sandbox, error) {
	return s.change(ctx, schemas.VerbHold, schemas.HoldRequest{For: schemas.Duration(d)}, opts)
}

// ReleaseHold ends what [Sandbox.Hold] began, whoever called that.
func (s *Sandbox) ReleaseHold(ctx context.Context, opts ...CallOption) (schemas.Sandbox, error) {
	return s.change(ctx, schemas.VerbHold, schemas.HoldRequest{Release: true}, opts)
}

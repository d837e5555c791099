package service

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/sandstate/sandstate/internal/owner"
	"github.com/sandstate/sandstate/internal/sandbox"
	"github.com/sandstate/sandstate/schemas"
)

// errElsewhere hands a forwarded command back to the host that took it.
var errElsewhere = fmt.Errorf("%w to another host", owner.ErrMoved)

// refusals holds the incarnations that a command was placed on in vain. Leases
// lag, so a host may be fuller than it says, or gone.
type refusals map[string]error

// note reports whether err is a reason to try another host.
func (r refusals) note(host schemas.Host, err error) bool {
	if _, absent := errors.AsType[absentError](err); !absent && (schemas.CodeOf(err) != schemas.CodeNoCapacity || overQuota(err)) {
		return false
	}
	r[host.Incarnation] = err
	return true
}

// place chooses a host for a sandbox that has none.
func (a *attempt) place(ctx context.Context, refused refusals) (schemas.Host, error) {
	needs := a.State.Needs(false)
	if a.needs != nil {
		needs = *a.needs
	}
	if a.forwarded {
		if a.Lease.Host().State != schemas.HostAlive || a.boundElsewhere(needs) {
			return schemas.Host{}, errElsewhere
		}
		return a.self, nil
	}
	if err := a.Lease.Peers.Refresh(ctx); err != nil {
		return schemas.Host{}, again(err)
	}
	hosts, err := needs.Place(a.Lease.Peers.Hosts())
	if code := schemas.CodeOf(err); a.orphaned() && (code == schemas.CodeNoCapacity || code == schemas.CodeIncompatible) {
		return schemas.Host{}, cmp.Or(a.park(ctx, a.cause().Unkeyed(), schemas.ReasonHostLost, err.Error()), err)
	} else if err != nil {
		return schemas.Host{}, err
	}
	for _, host := range hosts {
		if refused[host.Incarnation] == nil {
			return host, nil
		}
	}
	// An absent host is worth waiting for: it is soon back, or known to be dead.
	err = refused[hosts[0].Incarnation]
	clear(refused)
	return schemas.Host{}, err
}

// boundElsewhere reports whether a move has paused the sandbox for another host, which can
// take it. A command that was sent here before that pause must not undo the move.
func (a *attempt) boundElsewhere(needs sandbox.Needs) bool {
	if a.State.Destination == "" || a.State.Destination == a.self.Name {
		return false
	}
	hosts, err := needs.Place(a.Lease.Peers.Hosts())
	return err == nil && hosts[0].Name == a.State.Destination
}

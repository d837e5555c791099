package owner

import (
	"context"
	"time"

	"github.com/sandstate/sandstate/schemas"
)

// runNetwork carries a run's outside traffic, and ends with the run.
type runNetwork struct{}

// connect gives a guest that has just taken its Init a network. ctx bounds only that.
func (a *actor) connect(ctx context.Context, r *Run) (*runNetwork, error) { return &runNetwork{}, nil }

// enforce returns once the policy holds for all traffic.
func (n *runNetwork) enforce(schemas.Egress) {}

// lastOpen returns when a connection to the outside was last open.
func (n *runNetwork) lastOpen() time.Time { return time.Time{} }

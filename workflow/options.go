package workflow

import (
	"fmt"
	"log/slog"
	"os"
	"time"

	"github.com/sandstate/sandstate/client"
	"github.com/sandstate/sandstate/internal/protocol"
	"github.com/sandstate/sandstate/schemas"
)

// Option configures a new run, or a worker. Each is ignored where it has no meaning.
type Option func(*settings)

type settings struct {
	client *client.Client
	start  schemas.StartRequest
	claim  schemas.ClaimRequest
	linger time.Duration
	limit  int
	logger *slog.Logger
}

func configure(c *client.Client, opts []Option) settings {
	host, _ := os.Hostname() // the name is only for showing
	s := settings{client: c, claim: schemas.ClaimRequest{Worker: fmt.Sprintf("%s:%d", host, os.Getpid())}, linger: 5 * time.Second, limit: 256, logger: slog.Default()}
	for _, opt := range opts {
		opt(&s)
	}
	return s
}

// checkClaim refuses options with which no run of the workflow could be claimed.
func (s settings) checkClaim(workflow string) error {
	s.claim.Workflow = workflow
	return protocol.Normalize(&s.claim)
}

// InSandbox gives a new run a sandbox that exists, for its sandbox steps and conditions.
func InSandbox(name string) Option { return func(s *settings) { s.start.Sandbox = name } }

// InNewSandbox is like [InSandbox], and creates the sandbox if the run is new and the
// name is free. Prefer it to creating one yourself: after a deletion that would replace
// the sandbox which the run is about to bring back.
func InNewSandbox(name string, req schemas.CreateRequest) Option {
	return func(s *settings) { s.start.Sandbox, s.start.CreateSandbox = name, &req }
}

// WithLabels labels a new run.
func WithLabels(labels map[string]string) Option {
	return func(s *settings) { s.start.Labels = labels }
}

// WithLease sets how long after a worker's death its runs are taken over, from 1 s to
// 1 h. The default is 10 s.
func WithLease(d time.Duration) Option {
	return func(s *settings) { s.claim.Lease = schemas.Duration(d) }
}

// WithLinger sets how long a worker keeps a run that only waits, which saves a replay
// if the wait is short. The default is 5 s.
func WithLinger(d time.Duration) Option { return func(s *settings) { s.linger = d } }

// WithLimit sets how many runs [Serve] works on at once. The default is 256.
func WithLimit(runs int) Option { return func(s *settings) { s.limit = runs } }

// WithWorkerName sets the name that runs show for their worker. The default is HOST:PID.
func WithWorkerName(name string) Option { return func(s *settings) { s.claim.Worker = name } }

// WithLogger sets where a worker reports outages. The default is [slog.Default].
func WithLogger(logger *slog.Logger) Option { return func(s *settings) { s.logger = logger } }

package sandbox

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/sandstate/sandstate/schemas"
)

// Recover begins the recovery of a running sandbox whose VM is gone, by
// claiming it. If the last few recoveries all failed before a checkpoint, it
// parks the sandbox instead, so that one which brings down its hosts cannot
// go on doing so.
func (s State) Recover(failure Failure, host, incarnation string) Change {
	if s.Recoveries >= MaxRecoveries {
		return s.Park(failure, schemas.ReasonRecoveryLimit,
			fmt.Sprintf("it failed again after %d recoveries with no checkpoint between them", s.Recoveries))
	}
	c := s.Claim(host, incarnation)
	failure = cmp.Or(s.Failure, failure)
	c.Data.Reason, c.Data.LostHost, c.Data.LastAlive = failure.Reason, failure.Host, failure.LastAlive
	return c
}

// Recovered reports that the sandbox runs again, and what was lost.
func (s State) Recovered() Change {
	c := s.transition(schemas.EventRecovered, schemas.StateRunning, s.Failure.Reason)
	s.report(&c, s.Failure)
	c.Data.Boot = bootOf(c.Data.Snapshot)
	return c
}

// Park leaves a running sandbox whose VM is gone at rest on its newest
// snapshot, and reports what was lost.
func (s State) Park(failure Failure, reason, detail string) Change {
	s.Owner = Owner{}
	c := s.transition(schemas.EventPaused, restingState(s.Snapshot), reason)
	c.Data.Detail = detail
	s.report(&c, cmp.Or(s.Failure, failure))
	if c.Data.To == schemas.StateStopped {
		c.Type = schemas.EventStopped
		s.interruptAll(&c)
	}
	return c
}

func (s State) report(c *Change, failure Failure) {
	s.fallBack(c, true)
	d := &c.Data
	d.LostHost, d.LastAlive = failure.Host, failure.LastAlive
	d.Lost = append([]schemas.Operation{}, d.Lost...) // an empty list says that nothing was lost
	for _, p := range s.Running {
		if s.Holds(p) {
			continue
		}
		d.Lost = append(d.Lost, schemas.Operation{Sequence: p.Since, Type: schemas.EventExecStarted, Process: p.ID, RequestID: p.RequestID})
		if p.Retry || p.Restart {
			d.Retried = append(d.Retried, p.ID)
		} else {
			d.Interrupted = append(d.Interrupted, p.ID)
		}
	}
	slices.SortFunc(d.Lost, func(a, b schemas.Operation) int { return cmp.Compare(a.Sequence, b.Sequence) })
}

// Restore gives the next event of a sandbox that has come out of a backup. Those
// before the one of type restored free it from a host that it no longer has.
func (s State) Restore(takenAt time.Time) Change {
	switch {
	case s.Status == schemas.StateRunning:
		return s.Park(Failure{Reason: schemas.ReasonRestored, Host: s.Owner.Host, LastAlive: takenAt}, schemas.ReasonRestored, "")
	case s.Claimed():
		return s.Release(schemas.ReasonRestored, "")
	case s.Destination != "":
		return s.Stay(schemas.ReasonRestored, "")
	}
	c := s.change(schemas.EventRestored)
	c.Data.Detail = "from a backup of " + takenAt.Format(time.RFC3339)
	return c
}

package sandbox

import "github.com/sandstate/sandstate/schemas"

// DenyEgress reports what the egress policy has refused. It is not a step.
func (s State) DenyEgress(denied []schemas.Denial, more int) Change {
	c := s.change(schemas.EventEgressDenied)
	c.Data.Denied, c.Data.DeniedMore = denied, more
	return c
}

package protocol

import (
	"cmp"

	"github.com/sandstate/sandstate/schemas"
)

// Interrupted returns the error of a process that ended without an exit status.
func Interrupted(p schemas.Process) error {
	why := cmp.Or(map[string]string{
		schemas.ReasonRequested: "its sandbox was stopped or deleted",
		schemas.ReasonStandby:   "its sandbox was stopped at the end of its standby",
		schemas.ReasonRollback:  "its sandbox was rolled back",
		schemas.ReasonHostLost:  "its host was lost before a snapshot held it",
		schemas.ReasonVMLost:    "its VM was lost before a snapshot held it",
	}[p.Reason], "its sandbox went on without it ("+cmp.Or(p.Reason, "no reason is given")+")")
	return schemas.Errorf(schemas.CodeInterrupted, "process %s was interrupted, since %s: what it did outside the sandbox is unknown", p.ID, why)
}

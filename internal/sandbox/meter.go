package sandbox

import (
	"time"

	"github.com/sandstate/sandstate/schemas"
)

// Meter sums the time in each state, by the clocks of those who wrote the events.
type Meter struct {
	Ran    time.Duration `json:"ran,omitempty"`
	Paused time.Duration `json:"paused,omitempty"`
	// Since is when the present state began.
	Since time.Time `json:"since,omitzero"`
}

// Metered returns the sums with the present state counted until end.
func (s State) Metered(end time.Time) Meter {
	m := s.Meter
	if elapsed := end.Sub(m.Since); elapsed > 0 && !m.Since.IsZero() {
		switch s.Status {
		case schemas.StateRunning:
			m.Ran += elapsed
		case schemas.StatePaused:
			m.Paused += elapsed
		}
	}
	m.Since = end
	return m
}

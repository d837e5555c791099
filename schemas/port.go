package schemas

import "time"

// PreviewEvent is what an event says of a preview link.
type PreviewEvent struct {
	Port      int       `json:"port"`
	ExpiresAt time.Time `json:"expires_at"`
}

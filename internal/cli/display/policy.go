package display

import (
	"fmt"
	"io"
	"time"

	"github.com/sandstate/sandstate/schemas"
)

// Hold says until when a sandbox is held.
func Hold(w io.Writer, s schemas.Sandbox) error {
	status := "has no hold"
	if !s.HeldUntil.IsZero() {
		status = "is held awake until " + stamp(s.HeldUntil)
	}
	_, err := fmt.Fprintln(w, Clean(s.Name), status)
	return err
}

// upcoming is empty for a time that has passed, or is zero.
func upcoming(t time.Time) string {
	if time.Until(t) <= 0 {
		return ""
	}
	return stamp(t)
}

package examine

import (
	"testing"
	"time"
)

// Hurry shortens the waits for a silent guest or tool, until the test ends.
func Hurry(t *testing.T, patience time.Duration) {
	restore, stall := restorePatience, stallPatience
	restorePatience, stallPatience = patience, patience
	t.Cleanup(func() { restorePatience, stallPatience = restore, stall })
}

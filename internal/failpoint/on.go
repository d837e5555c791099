//go:build failpoints

package failpoint

import (
	"os"
	"path/filepath"
	"syscall"
)

// Reach kills the process if the folder that SANDSTATE_FAILPOINTS names holds
// a file called label. It removes the file, so one process dies, once.
func Reach(label string) {
	dir := os.Getenv("SANDSTATE_FAILPOINTS")
	if dir != "" && os.Remove(filepath.Join(dir, label)) == nil {
		_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
		select {}
	}
}

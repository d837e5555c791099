//go:build failpoints

package failpoint

import (
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"sync/atomic"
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

// Planted reports whether SANDSTATE_PLANTED names the fault.
func Planted(fault string) bool { return os.Getenv("SANDSTATE_PLANTED") == fault }

var passes sync.Map

// Count is Reach for the label LABEL-N, where this is the process's Nth pass.
func Count(label string) {
	n, _ := passes.LoadOrStore(label, new(atomic.Int64))
	Reach(label + "-" + strconv.FormatInt(n.(*atomic.Int64).Add(1), 10))
}

package workflow

import (
	"bytes"
	"runtime"
)

// goroutine tells the calling goroutine from every other. A context cannot, since a
// closure carries it anywhere. It costs a walk of the stack, so only code that has
// futures under way asks.
func goroutine() string {
	var buf [32]byte
	return string(bytes.Fields(buf[:runtime.Stack(buf[:], false)])[1]) // "goroutine 7 [running]:"
}

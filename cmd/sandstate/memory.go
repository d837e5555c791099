package main

import (
	"os"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

// limitMemory keeps Go's soft memory limit at least bytes, unless the operator has set one.
func limitMemory(bytes int64) {
	if os.Getenv("GOMEMLIMIT") != "" {
		return
	}
	debug.SetMemoryLimit(bytes)
	go func() {
		for range time.Tick(time.Second) {
			debug.SetMemoryLimit(roomyLimit(bytes))
		}
	}()
}

// roomyLimit leaves room above what is in use. Without any, Go's collector never rests.
func roomyLimit(least int64) int64 {
	used := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/memory/classes/heap/stacks:bytes"}}
	metrics.Read(used)
	return max(least, int64(used[0].Value.Uint64()+used[1].Value.Uint64())*3/2)
}

package guestproto

import "time"

// Load is two counters. What they add between two readings tells how hard the
// guest has worked.
type Load struct {
	// Elapsed is the guest's uptime.
	Elapsed time.Duration `msgpack:"elapsed"`
	// Busy sums the time that each CPU has spent at work or waiting for a disk.
	Busy time.Duration `msgpack:"busy"`
}

// quietShare is the part of one CPU below which a guest is quiet.
const quietShare = 10

// QuietSince reports whether the guest has used under a tenth of one CPU since
// an earlier reading.
func (l Load) QuietSince(earlier Load) bool {
	return l.Elapsed > earlier.Elapsed && l.Busy-earlier.Busy < (l.Elapsed-earlier.Elapsed)/quietShare
}

// Listeners names the processes in whose session a TCP socket listens.
type Listeners struct {
	IDs []string `msgpack:"ids,omitempty"`
}

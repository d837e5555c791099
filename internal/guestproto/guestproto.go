// Package guestproto defines the calls that a host makes to the guest agent,
// and the rules for reading output that both of them follow.
//
// A saved guest keeps its agent while hosts upgrade, so everything here is
// permanent: method numbers and field names are never reused, and a field that
// an older agent would skip must be safe to skip.
package guestproto

import "fmt"

// Version is the revision of the protocol that this agent speaks. It rises
// whenever a method or a field is added.
const Version = 4

// VersionVolumes is the first revision whose agent mounts Init.Volumes. An
// earlier one skips that field, so the host has to ask first.
const VersionVolumes = 2

// VersionUsers is the first revision whose agent honours Spec.User and
// Spec.Terminal. An earlier one skips them, so the host has to ask first.
const VersionUsers = 3

// Limits that both ends enforce.
const (
	// MaxPiece is the most data that one call carries.
	MaxPiece = 512 << 10
	// MaxID is the longest name of a process or a transfer, in bytes.
	MaxID = 256
	// MaxVolumes is how many disks a guest mounts besides its root.
	MaxVolumes = 8
	// MaxRunning is how many processes may run at once.
	MaxRunning = 256
	// MaxExited is how many exited processes are kept until they are forgotten.
	MaxExited = 512
	// Retained is how much of each output stream is kept.
	Retained = 4 << 20
	// MaxRetained adds what a lossless process may leave in its pipe on exit.
	MaxRetained = Retained + 1<<20
)

// Method selects a call. It travels as the code of a link request, whose body
// is the argument in msgpack.
type Method uint16

// The methods, each with its argument and result.
const (
	MethodPing      Method = 1  // Empty, Pong
	MethodInit      Method = 2  // Init, Empty
	MethodClock     Method = 3  // Clock, Empty
	MethodSync      Method = 4  // Empty, Survey
	MethodCheck     Method = 5  // Spec, Empty
	MethodStart     Method = 6  // Spec, Empty
	MethodProcesses Method = 7  // Empty, ProcessList
	MethodWait      Method = 8  // Target, Process
	MethodSignal    Method = 9  // SignalRequest, Empty
	MethodStdin     Method = 10 // StdinRequest, Empty
	MethodPoll      Method = 11 // OutputRequest, Status
	MethodFetch     Method = 12 // FetchRequest, Output
	MethodForget    Method = 13 // Target, Empty
	MethodWrite     Method = 14 // WriteRequest, WriteResult
	MethodRead      Method = 15 // ReadRequest, ReadResult
	MethodSurvey    Method = 16 // Empty, Survey
	MethodFree      Method = 17 // FreeRequest, FreeResult

	MethodLoad       Method = 18 // Empty, Load
	MethodListeners  Method = 19 // Empty, Listeners
	MethodResize     Method = 20 // ResizeRequest, Empty
	MethodStat       Method = 21 // StatRequest, FileInfo
	MethodList       Method = 22 // ListRequest, Listing
	MethodChange     Method = 23 // ChangeRequest, ChangeResult
	MethodPacketsOut Method = 24 // PacketsRequest, Packets
	MethodPacketsIn  Method = 25 // Packets, Empty
	MethodNetwork    Method = 26 // Network, Empty
	MethodConnect    Method = 27 // ConnectRequest, Empty
	MethodSend       Method = 28 // SendRequest, SendResult
	MethodReceive    Method = 29 // ReceiveRequest, Received
	MethodDisconnect Method = 30 // DisconnectRequest, Empty

	MethodExchange Method = 31 // Exchange, Call
)

var methodNames = [...]string{
	MethodPing: "ping", MethodInit: "init", MethodClock: "clock", MethodSync: "sync",
	MethodCheck: "check", MethodStart: "start", MethodProcesses: "processes",
	MethodWait: "wait", MethodSignal: "signal", MethodStdin: "stdin", MethodPoll: "poll",
	MethodFetch: "fetch", MethodForget: "forget", MethodWrite: "write", MethodRead: "read",
	MethodSurvey: "survey", MethodFree: "free", MethodLoad: "load", MethodListeners: "listeners",
	MethodResize: "resize", MethodStat: "stat", MethodList: "list", MethodChange: "change",
	MethodPacketsOut: "packets out", MethodPacketsIn: "packets in", MethodNetwork: "network",
	MethodConnect: "connect", MethodSend: "send", MethodReceive: "receive", MethodDisconnect: "disconnect",
	MethodExchange: "exchange",
}

func (m Method) String() string {
	if m > 0 && int(m) < len(methodNames) {
		return methodNames[m]
	}
	return fmt.Sprintf("method %d", uint16(m))
}

// The codes of a link reply.
const (
	ReplyOK    uint16 = 0 // the body is the method's result
	ReplyError uint16 = 1 // the body is an Error
)

// Empty is the argument or result of a method that has none.
type Empty struct{}

// Pong tells a host which revision of the protocol the agent speaks.
type Pong struct {
	Version int64 `msgpack:"version"`
}

// Init tells a guest who it is, after a boot, a restore or a pause.
type Init struct {
	Hostname string `msgpack:"hostname"`
	UID      string `msgpack:"uid"`
	// Epoch names this stretch of the guest's life. It must rise whenever the
	// guest carries on from a snapshot.
	Epoch uint64 `msgpack:"epoch"`
	// Env is the default environment of commands.
	Env map[string]string `msgpack:"env,omitempty"`
	// Entropy reseeds the kernel's generator. The client fills it in.
	Entropy []byte `msgpack:"entropy"`
	// Volumes are absolute paths: entry i is where the machine's disk i+1 is
	// mounted. A disk that an earlier Init has mounted is left as it is.
	Volumes []string `msgpack:"volumes,omitempty"`
	// Unattended lists processes whose output nobody waits for here, as in a fork.
	// They are lossless no longer.
	Unattended []string `msgpack:"unattended,omitempty"`
	// Drives are all that it is to have mounted.
	Drives []Drive `msgpack:"drives,omitempty"`
	// Window is the number of the disk that is one, or zero.
	Window int `msgpack:"window,omitempty"`
}

// Clock is the time to set, in nanoseconds since 1970.
type Clock struct {
	Now int64 `msgpack:"now"`
}

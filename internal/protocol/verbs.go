// Package protocol reads and writes the JSON of commands and replies, for the
// host agent and the client alike, and holds the table of verbs from which the
// schemas and the reference are generated.
package protocol

import (
	"reflect"

	"github.com/sandstate/sandstate/schemas"
)

// Verb describes one command.
type Verb struct {
	Kind, Name     string
	Request, Reply reflect.Type
	// Keyed verbs honour an idempotency key. The others are harmless to repeat.
	Keyed bool
	Doc   string
}

func verb[Request, Reply any](kind, name string, keyed bool, doc string) Verb {
	return Verb{kind, name, reflect.TypeFor[Request](), reflect.TypeFor[Reply](), keyed, doc}
}

// Verbs lists every command.
var Verbs = []Verb{
	verb[schemas.CreateRequest, schemas.Sandbox](schemas.KindSandbox, schemas.VerbCreate, true, "Create a sandbox and boot it."),
	verb[schemas.Empty, schemas.Sandbox](schemas.KindSandbox, schemas.VerbGet, false, "Read its state from the log."),
	verb[schemas.ListRequest, schemas.SandboxList](schemas.KindSandbox, schemas.VerbList, false, "List a namespace's sandboxes, in pages."),
	verb[schemas.EventsRequest, schemas.EventList](schemas.KindSandbox, schemas.VerbEvents, false, "Read its checked history, in pages."),
	verb[schemas.ExecRequest, schemas.Output](schemas.KindSandbox, schemas.VerbExec, true, "Run a program."),
	verb[schemas.PSRequest, schemas.ProcessList](schemas.KindSandbox, schemas.VerbPS, false, "List the processes that exec started."),
	verb[schemas.LogsRequest, schemas.Output](schemas.KindSandbox, schemas.VerbLogs, false, "Read a piece of a process's output."),
	verb[schemas.StdinRequest, schemas.StdinReply](schemas.KindSandbox, schemas.VerbStdin, false, "Send a piece of input to a process."),
	verb[schemas.WaitRequest, schemas.Process](schemas.KindSandbox, schemas.VerbWait, false, "Wait for a process to end."),
	verb[schemas.KillRequest, schemas.Process](schemas.KindSandbox, schemas.VerbKill, true, "Signal a process group."),
	verb[schemas.WriteRequest, schemas.WriteReply](schemas.KindSandbox, schemas.VerbWrite, true, "Write a file or unpack a tar, in pieces."),
	verb[schemas.ReadRequest, schemas.ReadReply](schemas.KindSandbox, schemas.VerbRead, false, "Read a file, or a folder as a tar, in pieces."),
	verb[schemas.Empty, schemas.Sandbox](schemas.KindSandbox, schemas.VerbPause, true, "Save memory and disks, and give up the host."),
	verb[schemas.ResumeRequest, schemas.Sandbox](schemas.KindSandbox, schemas.VerbResume, true, "Start a paused or stopped sandbox."),
	verb[schemas.Empty, schemas.Sandbox](schemas.KindSandbox, schemas.VerbStop, true, "Keep the disks and end every process."),
	verb[schemas.Empty, schemas.Sandbox](schemas.KindSandbox, schemas.VerbRemove, true, "Delete it, in whatever state it is."),
	verb[schemas.Empty, schemas.Sandbox](schemas.KindSandbox, schemas.VerbRepair, true, "Check its log and snapshot, and get past any damage."),
	verb[schemas.Empty, schemas.HostList](schemas.KindHost, schemas.VerbList, false, "List the hosts."),
}

// Lookup finds a verb.
func Lookup(kind, name string) (Verb, bool) {
	for _, v := range Verbs {
		if v.Kind == kind && v.Name == name {
			return v, true
		}
	}
	return Verb{}, false
}

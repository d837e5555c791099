// Package protocol reads and writes the JSON of commands and replies, for the
// host agent and the client alike, and holds the table of verbs from which the
// schemas and the reference are generated.
package protocol

import (
	"reflect"
	"slices"

	"github.com/sandstate/sandstate/schemas"
)

// Verb describes one command.
type Verb struct {
	Kind, Name     string
	Request, Reply reflect.Type
	// Keyed verbs honour an idempotency key. The others are harmless to repeat.
	Keyed bool
	Doc   string
	// Operator verbs are taken only in the system's namespace, and no others are.
	Operator bool
}

func operator(v Verb) Verb {
	v.Operator = true
	return v
}

func verb[Request, Reply any](kind, name string, keyed bool, doc string) Verb {
	return Verb{kind, name, reflect.TypeFor[Request](), reflect.TypeFor[Reply](), keyed, doc, false}
}

// Verbs lists every command.
var Verbs = slices.Concat(sandboxVerbs, terminalVerbs, fileVerbs, portVerbs, volumeVerbs, importVerbs, runVerbs, storeVerbs, driveVerbs, otherVerbs,
	hostVerbs, quotaVerbs, auditVerbs)

var sandboxVerbs = []Verb{
	verb[schemas.CreateRequest, schemas.Sandbox](schemas.KindSandbox, schemas.VerbCreate, true, "Create a sandbox and boot it."),
	verb[schemas.Empty, schemas.Sandbox](schemas.KindSandbox, schemas.VerbGet, false, "Read its state from the log."),
	verb[schemas.ListRequest, schemas.SandboxList](schemas.KindSandbox, schemas.VerbList, false, "List a namespace's sandboxes, in pages."),
	verb[schemas.EventsRequest, schemas.EventList](schemas.KindSandbox, schemas.VerbEvents, false, "Read its checked history, in pages."),
	verb[schemas.ExecRequest, schemas.Output](schemas.KindSandbox, schemas.VerbExec, true, "Run a program."),
	verb[schemas.PSRequest, schemas.ProcessList](schemas.KindSandbox, schemas.VerbPS, false, "List the processes that exec started."),
	verb[schemas.LogsRequest, schemas.Output](schemas.KindSandbox, schemas.VerbLogs, false, "Read a piece of a process's output."),
	verb[schemas.StdinRequest, schemas.StdinReply](schemas.KindSandbox, schemas.VerbStdin, false, "Send a piece of input to a process."),
	verb[schemas.WaitRequest, schemas.Process](schemas.KindSandbox, schemas.VerbWait, false, "Wait for a process to end."),
	verb[schemas.KillRequest, schemas.Process](schemas.KindSandbox, schemas.VerbKill, true, "Signal a process and its session."),
	verb[schemas.WriteRequest, schemas.WriteReply](schemas.KindSandbox, schemas.VerbWrite, true, "Write a file or unpack a tar, in pieces."),
	verb[schemas.ReadRequest, schemas.ReadReply](schemas.KindSandbox, schemas.VerbRead, false, "Read a file, or a folder as a tar, in pieces."),
	verb[schemas.Empty, schemas.Sandbox](schemas.KindSandbox, schemas.VerbPause, true, "Save memory and disks, and give up the host."),
	verb[schemas.ResumeRequest, schemas.Sandbox](schemas.KindSandbox, schemas.VerbResume, true, "Start a paused or stopped sandbox."),
	verb[schemas.MoveRequest, schemas.Sandbox](schemas.KindSandbox, schemas.VerbMove, true, "Have it carry on on another host."),
	verb[schemas.Empty, schemas.Sandbox](schemas.KindSandbox, schemas.VerbStop, true, "Keep the disks and end every process."),
	verb[schemas.Empty, schemas.Sandbox](schemas.KindSandbox, schemas.VerbRemove, true, "Delete it, in whatever state it is."),
	verb[schemas.Empty, schemas.Sandbox](schemas.KindSandbox, schemas.VerbRepair, true, "Check its log and snapshot, and get past any damage."),
	verb[schemas.SetRequest, schemas.Sandbox](schemas.KindSandbox, schemas.VerbSet, true, "Change its policies, environment, labels or size."),
	verb[schemas.HoldRequest, schemas.Sandbox](schemas.KindSandbox, schemas.VerbHold, true, "Keep it awake for a time."),
	verb[schemas.CheckpointRequest, schemas.Checkpoint](schemas.KindSandbox, schemas.VerbCheckpoint, true, "Keep its present state under a name."),
	verb[schemas.Empty, schemas.CheckpointList](schemas.KindSandbox, schemas.VerbCheckpoints, false, "List the checkpoints that it retains."),
	verb[schemas.CheckpointRemoveRequest, schemas.Empty](schemas.KindSandbox, schemas.VerbRemoveCheckpoint, true, "Give up a checkpoint."),
	verb[schemas.RollbackRequest, schemas.Rollback](schemas.KindSandbox, schemas.VerbRollback, true, "Checkpoint it, and go back to an earlier checkpoint."),
	verb[schemas.RecallRequest, schemas.Rollback](schemas.KindSandbox, schemas.VerbRecall, true, "Go back to a snapshot that a store keeps, or be made from it."),
	verb[schemas.DiffRequest, schemas.Diff](schemas.KindSandbox, schemas.VerbDiff, false, "List the files that have changed since a checkpoint, in pages."),
	verb[schemas.VerifyRequest, schemas.Verification](schemas.KindSandbox, schemas.VerbVerify, true, "Check a snapshot's hashes and filesystems, and resume it in a throwaway VM."),
	verb[schemas.ForkRequest, schemas.Fork](schemas.KindSandbox, schemas.VerbFork, true, "Start new sandboxes that carry on from it."),
	verb[schemas.Mount, schemas.Sandbox](schemas.KindSandbox, schemas.VerbAttachVolume, true, "Give a stopped sandbox a volume."),
	verb[schemas.DetachRequest, schemas.Sandbox](schemas.KindSandbox, schemas.VerbDetachVolume, true, "Take a volume from a stopped sandbox."),
}

var volumeVerbs = []Verb{
	verb[schemas.VolumeRequest, schemas.Volume](schemas.KindVolume, schemas.VerbCreate, true, "Create an empty ext4 volume."),
	verb[schemas.Empty, schemas.Volume](schemas.KindVolume, schemas.VerbGet, false, "Read its state from the log."),
	verb[schemas.PageRequest, schemas.VolumeList](schemas.KindVolume, schemas.VerbList, false, "List a namespace's volumes, in pages."),
	verb[schemas.VolumeRequest, schemas.Volume](schemas.KindVolume, schemas.VerbGrow, true, "Enlarge one that is available, or whose sandbox is stopped."),
	verb[schemas.Empty, schemas.Volume](schemas.KindVolume, schemas.VerbRemove, true, "Delete one that is not attached."),
	verb[schemas.Empty, schemas.Volume](schemas.KindVolume, schemas.VerbRepair, true, "Check its log, and get past any damage."),
}

var otherVerbs = []Verb{
	verb[schemas.CommitRequest, schemas.Image](schemas.KindImage, schemas.VerbCommit, true, "Make an image of a sandbox."),
	verb[schemas.Empty, schemas.Image](schemas.KindImage, schemas.VerbGet, false, "Read its state from the log."),
	verb[schemas.PageRequest, schemas.ImageList](schemas.KindImage, schemas.VerbList, false, "List the images that a namespace sees, in pages."),
	verb[schemas.Empty, schemas.Image](schemas.KindImage, schemas.VerbRemove, true, "Delete an image. Sandboxes made from it carry on."),
	verb[schemas.PageRequest, schemas.UsageList](schemas.KindUsage, schemas.VerbList, false, "List each sandbox's running time, paused time and stored bytes, in pages."),
	verb[schemas.CollectRequest, schemas.Collection](schemas.KindStorage, schemas.VerbCollect, false, "Collect garbage now. The name is `all`."),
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

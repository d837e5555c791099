package main

import (
	"time"

	"github.com/sandstate/sandstate/schemas"
)

// envelope is the shape of the CloudEvents that package events writes.
type envelope[Data any] struct {
	SpecVersion     string    `json:"specversion"`
	ID              string    `json:"id" jsonschema:"the same in the log and on the feed"`
	Source          string    `json:"source" jsonschema:"/sandstate/NAMESPACE/KIND/NAME"`
	Type            string    `json:"type" jsonschema:"sandstate.KIND.TYPE"`
	Subject         string    `json:"subject" jsonschema:"the name"`
	DataContentType string    `json:"datacontenttype"`
	Time            time.Time `json:"time" jsonschema:"by the writer's clock"`
	FormatVersion   int       `json:"formatversion" jsonschema:"a reader refuses a newer one than it knows"`
	Sequence        string    `json:"sequence" jsonschema:"20 digits, counting from 1 for each name"`
	PrevHash        string    `json:"prevhash,omitempty" jsonschema:"the SHA-256 of the event before, as stored"`
	Refs            string    `json:"refs,omitempty" jsonschema:"the objects that the event names, with spaces between"`
	RequestID       string    `json:"requestid,omitempty" jsonschema:"of the command behind it"`
	Actor           string    `json:"actor,omitempty" jsonschema:"who that command said it came from"`
	Fold            []byte    `json:"fold,omitempty" jsonschema:"the state after this event, for replay; not for subscribers"`
	Data            Data      `json:"data"`
}

// eventType names the optional fields of data that a type of event always has.
type eventType struct {
	name   string
	always []string
}

func transition(more ...string) []string {
	return append([]string{"from", "to", "reason", "cpus", "memory", "labels"}, more...)
}

var sandboxEvents = []eventType{
	{schemas.EventCreated, transition("spec", "snapshot")},
	{schemas.EventClaimed, []string{"host", "incarnation", "epoch", "snapshot"}},
	{schemas.EventReleased, []string{"reason"}},
	{schemas.EventStarted, transition("boot", "host", "snapshot")},
	{schemas.EventResumed, transition("boot", "host", "snapshot")},
	{schemas.EventRecovered, transition("boot", "host", "snapshot", "lost_host", "last_alive", "lost")},
	{schemas.EventCheckpointed, []string{"reason", "snapshot"}},
	{schemas.EventPaused, transition("snapshot")},
	{schemas.EventStopped, transition("snapshot")},
	{schemas.EventDeleted, transition()},
	{schemas.EventExecStarted, []string{"process"}},
	{schemas.EventExecSignalled, []string{"process"}},
	{schemas.EventExecFinished, []string{"process"}},
	{schemas.EventFileWritten, []string{"file"}},
	{schemas.EventFileChanged, []string{"file_change"}},
	{schemas.EventConfigured, []string{"spec", "cpus", "memory", "labels"}},
	{schemas.EventHeld, nil},
	{schemas.EventEgressDenied, []string{"denied"}},
	{schemas.EventPreviewCreated, []string{"preview"}},
	{schemas.EventPreviewRevoked, nil},
	{schemas.EventCheckpointRemoved, []string{"checkpoint"}},
	{schemas.EventCheckpointRecalled, []string{"checkpoint"}},
	{schemas.EventRolledBack, transition("boot", "snapshot", "checkpoint", "undo")},
	{schemas.EventVerified, []string{"verification", "unpin"}},
	{schemas.EventForkStarted, []string{"pin", "children"}},
	{schemas.EventForked, []string{"unpin", "children"}},
	{schemas.EventPinned, []string{"pin"}},
	{schemas.EventUnpinned, []string{"unpin"}},
	{schemas.EventVolumeRequested, []string{"volume", "spec"}},
	{schemas.EventVolumeAttached, []string{"spec", "snapshot"}},
	{schemas.EventVolumeDetached, []string{"volume", "spec", "pin"}},
	{schemas.EventVolumeGrown, []string{"volume", "snapshot"}},
	{schemas.EventRestored, []string{"detail"}},
	// The damage may have taken the sandbox's size with it.
	{schemas.EventReset, []string{"from", "to", "reason", "detail", "labels"}},
}

var imageEvents = []eventType{
	{schemas.EventImported, []string{"arch", "manifest", "size"}},
	{schemas.EventCommitted, []string{"arch", "manifest", "size", "origin", "cpus", "memory"}},
	{schemas.EventDeleted, nil},
	{schemas.EventReset, []string{"detail"}},
}

var volumeEvents = []eventType{
	{schemas.EventCreated, []string{"head"}},
	{schemas.EventAttached, []string{"holder"}},
	{schemas.EventDetached, []string{"holder", "head"}},
	{schemas.EventGrown, nil},
	{schemas.EventDeleted, nil},
	{schemas.EventReset, []string{"detail"}},
}

var hostEvents = []eventType{{schemas.EventDrained, nil}, {schemas.EventUndrained, nil}, {schemas.EventReset, []string{"detail"}}}

var quotaEvents = []eventType{
	{schemas.EventConfigured, []string{"limits"}},
	{schemas.EventAdmitted, []string{"admitted"}},
	{schemas.EventMeasured, []string{"stored"}},
	{schemas.EventReset, []string{"limits", "detail"}},
}

var runEvents = []eventType{
	{schemas.EventCreated, []string{"workflow", "secret"}},
	{schemas.EventClaimed, []string{"worker", "lease"}},
	{schemas.EventReleased, []string{"reason"}},
	{schemas.EventChecked, nil},
	{schemas.EventStepStarted, []string{"step"}},
	{schemas.EventStepRetrying, []string{"step"}},
	{schemas.EventStepFinished, []string{"step"}},
	{schemas.EventTimerFired, []string{"step"}},
	{schemas.EventSignalled, []string{"signal"}},
	{schemas.EventSettled, []string{"step"}},
	{schemas.EventSandboxRestored, []string{"sandbox"}},
	{schemas.EventBlocked, []string{"reason", "detail", "block"}},
	{schemas.EventResumed, nil},
	{schemas.EventCompleted, []string{"result"}},
	{schemas.EventFailed, []string{"failure"}},
	{schemas.EventCancelled, nil},
	{schemas.EventDeleted, nil},
	{schemas.EventReset, []string{"detail"}},
}

var tableEvents = []eventType{
	{schemas.EventCreated, []string{"secret", "index"}},
	{schemas.EventIndexed, []string{"index"}},
	{schemas.EventSwept, nil},
	{schemas.EventDeleted, nil},
	{schemas.EventReset, []string{"detail"}},
}

var storeEvents = append([]eventType{
	{schemas.EventKeyWritten, []string{"key", "rows"}},
	{schemas.EventKeyAppended, []string{"key", "length", "rows"}},
	{schemas.EventKeyDeleted, []string{"key", "rows"}},
	{schemas.EventKeysChanged, []string{"keys", "rows"}},
}, tableEvents...)

var driveEvents = append([]eventType{
	{schemas.EventFileCreated, []string{"path", "totals", "rows"}},
	{schemas.EventFileWritten, []string{"path", "totals", "rows"}},
	{schemas.EventFileConflicted, []string{"path", "to", "totals", "rows"}},
	{schemas.EventFileChanged, []string{"path", "totals", "rows"}},
	{schemas.EventFileMoved, []string{"path", "to", "totals", "rows"}},
	{schemas.EventFileRemoved, []string{"path", "totals", "rows"}},
	{schemas.EventLocksChanged, []string{"path", "totals", "rows"}},
}, tableEvents...)

// describeEvent adds to an envelope's schema what its Go type cannot say.
func describeEvent(s *schema, kind string, types []eventType) {
	p := s.Properties
	p["specversion"].Const = new(any("1.0"))
	p["datacontenttype"].Const = new(any("application/json"))
	p["formatversion"].Const = new(any(1))
	p["source"].Pattern = "^/sandstate/[^/]+/" + kind + "/[^/]+$"
	p["type"].Pattern = `^sandstate\.` + kind + `\.`
	p["sequence"].Pattern = "^[0-9]{20}$"
	p["prevhash"].Pattern = "^[0-9a-f]{64}$"
	for _, t := range types {
		var name any = "sandstate." + kind + "." + t.name
		p["type"].Examples = append(p["type"].Examples, name)
		if t.always != nil {
			s.AllOf = append(s.AllOf, &schema{
				If:   &schema{Properties: map[string]*schema{"type": {Const: &name}}},
				Then: &schema{Properties: map[string]*schema{"data": {Required: t.always}}},
			})
		}
	}
}

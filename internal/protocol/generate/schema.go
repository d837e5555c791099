package main

import (
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"time"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/sandstate/sandstate/internal/protocol"
	"github.com/sandstate/sandstate/schemas"
)

type schema = jsonschema.Schema

// direction says who writes a document. The service refuses a request's
// unknown fields, while a later release may add fields to what it writes.
type direction bool

const inbound, outbound direction = true, false

// The formats that mark our own types.
const formatSize, formatDuration, formatValue = "sandstate-size", "sandstate-duration", "sandstate-value"

func requestFile(v protocol.Verb) string { return v.Kind + "." + v.Name + ".request.json" }
func replyFile(v protocol.Verb) string   { return v.Kind + "." + v.Name + ".reply.json" }

// allSchemas returns every schema by its file's name. Each stands alone.
func allSchemas() (map[string]*schema, error) {
	type source struct {
		t     reflect.Type
		d     direction
		title string
	}
	sources := map[string]source{
		"error.json":         {reflect.TypeFor[schemas.ErrorReply](), outbound, "The reply to a command that failed"},
		"notice.json":        {reflect.TypeFor[schemas.Notice](), outbound, "The notice of a published command that left no event"},
		"sandbox.json":       {reflect.TypeFor[schemas.Sandbox](), outbound, "A value in the KV bucket " + schemas.SandboxBucket},
		"sandbox.event.json": {reflect.TypeFor[envelope[schemas.SandboxEvent]](), outbound, "An event of a sandbox"},
		"volume.json":        {reflect.TypeFor[schemas.Volume](), outbound, "A value in the KV bucket " + schemas.VolumeBucket},
		"volume.event.json":  {reflect.TypeFor[envelope[schemas.VolumeEvent]](), outbound, "An event of a volume"},
		"run.json":           {reflect.TypeFor[schemas.Run](), outbound, "A value in the KV bucket " + schemas.RunBucket},
		"run.event.json":     {reflect.TypeFor[envelope[schemas.RunEvent]](), outbound, "An event of a run"},
		"store.json":         {reflect.TypeFor[schemas.Store](), outbound, "A value in the KV bucket " + schemas.StoreBucket},
		"store.event.json":   {reflect.TypeFor[envelope[schemas.StoreEvent]](), outbound, "An event of a store"},
		"drive.json":         {reflect.TypeFor[schemas.Drive](), outbound, "A value in the KV bucket " + schemas.DriveBucket},
		"drive.event.json":   {reflect.TypeFor[envelope[schemas.DriveEvent]](), outbound, "An event of a drive"},
		"host.event.json":    {reflect.TypeFor[envelope[schemas.HostEvent]](), outbound, "An event of a host"},
		"quota.event.json":   {reflect.TypeFor[envelope[schemas.QuotaEvent]](), outbound, "An event of a quota"},
		"backup.event.json":  {reflect.TypeFor[envelope[schemas.BackupEvent]](), outbound, "The event of a restore"},
		"image.event.json":   {reflect.TypeFor[envelope[schemas.ImageEvent]](), outbound, "An event of an image"},
	}
	for _, v := range protocol.Verbs {
		sources[requestFile(v)] = source{v.Request, inbound, fmt.Sprintf("The request of %s %s", v.Kind, v.Name)}
		sources[replyFile(v)] = source{v.Reply, outbound, fmt.Sprintf("The reply to %s %s", v.Kind, v.Name)}
	}
	all := map[string]*schema{}
	for name, from := range sources {
		s, err := jsonschema.ForType(from.t, &jsonschema.ForOptions{TypeSchemas: leaves(from.d)})
		if err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
		adjust(s, from.d)
		s.Schema, s.Title = "https://json-schema.org/draft/2020-12/schema", from.title
		all[name] = s
	}
	describeEvent(all["sandbox.event.json"], schemas.KindSandbox, sandboxEvents)
	describeEvent(all["image.event.json"], schemas.KindImage, imageEvents)
	describeEvent(all["volume.event.json"], schemas.KindVolume, volumeEvents)
	describeEvent(all["run.event.json"], schemas.KindRun, runEvents)
	describeEvent(all["store.event.json"], schemas.KindStore, storeEvents)
	describeEvent(all["drive.event.json"], schemas.KindDrive, driveEvents)
	describeEvent(all["host.event.json"], schemas.KindHost, hostEvents)
	describeEvent(all["quota.event.json"], schemas.KindQuota, quotaEvents)
	describeEvent(all["backup.event.json"], schemas.KindBackup, []eventType{{schemas.EventRestored, nil}})
	return all, nil
}

// leaves gives the types whose JSON does not follow from their Go shape.
func leaves(d direction) map[reflect.Type]*schema {
	types := map[reflect.Type]*schema{
		reflect.TypeFor[time.Time]():        {Type: "string", Format: "date-time"},
		reflect.TypeFor[[]byte]():           {Type: "string", ContentEncoding: "base64"},
		reflect.TypeFor[json.RawMessage]():  {Type: "object"},
		reflect.TypeFor[schemas.Size]():     {Type: "integer", Format: formatSize},
		reflect.TypeFor[schemas.Duration](): {Type: "string", Format: formatDuration},
		reflect.TypeFor[schemas.Idle]():     {Type: "string", Format: formatDuration},
		reflect.TypeFor[schemas.Standby]():  {Type: "string", Format: formatDuration},
		reflect.TypeFor[schemas.Egress]():   {Type: "string"},
		reflect.TypeFor[schemas.Value]():    {Format: formatValue},
		reflect.TypeFor[schemas.RunState](): known(schemas.RunReady, schemas.RunRunning, schemas.RunWaiting, schemas.RunBlocked,
			schemas.RunCompleted, schemas.RunFailed, schemas.RunCancelled, schemas.RunDeleted),
		reflect.TypeFor[schemas.StepState](): known(schemas.StepRunning, schemas.StepWaiting, schemas.StepDue, schemas.StepUnknown,
			schemas.StepDone, schemas.StepFailed, schemas.StepTimedOut),
		reflect.TypeFor[schemas.Durability]():   known(schemas.DurabilityStep, schemas.DurabilityInterval),
		reflect.TypeFor[schemas.ProcessState](): known(schemas.ProcessRunning, schemas.ProcessExited, schemas.ProcessInterrupted),
		reflect.TypeFor[schemas.State](): known(schemas.StateNone, schemas.StateRunning, schemas.StatePaused,
			schemas.StateStopped, schemas.StateDeleted, schemas.StateAvailable, schemas.StateAttached),
		reflect.TypeFor[schemas.Code](): known(schemas.CodeInvalid, schemas.CodeForbidden, schemas.CodeNotFound, schemas.CodeAlreadyExists,
			schemas.CodeConflict, schemas.CodeTooLarge, schemas.CodeNoCapacity, schemas.CodeIncompatible, schemas.CodeCorrupt,
			schemas.CodeStorageFull, schemas.CodeInterrupted, schemas.CodeUnavailable, schemas.CodeInternal),
	}
	if d == inbound {
		either := []string{"string", "number"}
		types[reflect.TypeFor[schemas.Size]()] = &schema{
			Types: either, Format: formatSize, Minimum: new(0.0), Examples: []any{"512m", "2GiB", 1 << 30},
		}
		types[reflect.TypeFor[schemas.Duration]()] = &schema{
			Types: either, Format: formatDuration, Minimum: new(0.0), Examples: []any{"90s", "1h30m", 30},
		}
		types[reflect.TypeFor[schemas.Idle]()] = &schema{Types: either, Format: formatDuration}
		types[reflect.TypeFor[schemas.Standby]()] = &schema{Types: either, Format: formatDuration}
		types[reflect.TypeFor[schemas.Egress]()] = &schema{Types: []string{"string", "array"}}
	}
	return types
}

// known lists today's values as examples. An enum would refuse tomorrow's.
func known[T ~string](values ...T) *schema {
	s := &schema{Type: "string"}
	for _, v := range values {
		s.Examples = append(s.Examples, string(v))
	}
	return s
}

// adjust drops null, which is never sent, and opens what the service writes to
// new fields.
func adjust(s *schema, d direction) {
	if s == nil {
		return
	}
	if slices.Contains(s.Types, "null") && len(s.Types) == 2 {
		s.Type, s.Types = s.Types[1], nil
	}
	if closed := s.AdditionalProperties != nil && s.AdditionalProperties.Not != nil; closed && d == outbound {
		s.AdditionalProperties = nil
	}
	adjust(s.Items, d)
	for _, p := range s.Properties {
		adjust(p, d)
	}
}

func render(s *schema) ([]byte, error) {
	data, err := json.MarshalIndent(s, "", "  ")
	return append(data, '\n'), err
}

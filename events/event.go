// Package events is sandstate's log: CloudEvents in one JetStream stream, with
// a subject and a hash chain for each aggregate.
//
// Every append is a compare-and-set on the aggregate's last event, which makes
// the log the lock as well as the truth. Every replay checks sequence, chain
// and head, because JetStream can pass over a damaged message without an error.
package events

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"time"

	cloudevent "github.com/cloudevents/sdk-go/v2/event"
	"github.com/cloudevents/sdk-go/v2/types"

	"github.com/sandstate/sandstate/schemas"
)

const formatVersion = 1

// The CloudEvents extension attributes.
const (
	attrFormat    = "formatversion"
	attrSequence  = "sequence"
	attrPrevHash  = "prevhash"
	attrRefs      = "refs"
	attrRequestID = "requestid"
	attrActor     = "actor"
	attrFold      = "fold"
)

const sourcePrefix = "/sandstate/"

// Event is one entry of the log.
type Event struct {
	// Type is the last part of the CloudEvents type, such as "paused".
	Type      string
	Data      json.RawMessage
	RequestID string
	Actor     string
	// Refs lists the objects that the event names.
	Refs []string

	// Append sets the rest.
	Address  schemas.Address
	ID       string
	Sequence uint64
	Time     time.Time

	prevHash string
	fold     []byte // the state after this event, compressed
	raw      []byte
}

// JSON returns the event as it is stored. The caller must not change it.
func (e Event) JSON() []byte { return e.raw }

func (e Event) encode() ([]byte, error) {
	// What Decode would refuse must not be stored.
	if err := schemas.CheckName("event type", e.Type); err != nil {
		return nil, err
	}
	if a := e.Address; strings.ContainsAny(a.Namespace+a.Kind+a.Name, "./*> \t\r\n") {
		return nil, schemas.Errorf(schemas.CodeInvalid, "%.200q is not namespace.kind.name", a)
	}
	ce := cloudevent.New()
	ce.SetID(e.ID)
	ce.SetSource(sourcePrefix + strings.ReplaceAll(e.Address.String(), ".", "/"))
	ce.SetSubject(e.Address.Name)
	ce.SetType("sandstate." + e.Address.Kind + "." + e.Type)
	ce.SetTime(e.Time)
	ce.SetDataContentType(cloudevent.ApplicationJSON)
	ce.DataEncoded = e.Data
	ce.SetExtension(attrFormat, formatVersion)
	ce.SetExtension(attrSequence, fmt.Sprintf("%020d", e.Sequence))
	for name, value := range map[string]string{
		attrPrevHash: e.prevHash, attrRefs: strings.Join(e.Refs, " "), attrRequestID: e.RequestID, attrActor: e.Actor,
	} {
		if value != "" {
			ce.SetExtension(name, value)
		}
	}
	if e.fold != nil {
		ce.SetExtension(attrFold, e.fold)
	}
	if err := ce.Validate(); err != nil {
		return nil, err
	}
	return ce.MarshalJSON()
}

// Decode reads an event of the log or the feed, and keeps raw. A newer format
// is CodeIncompatible, and anything that is not an event CodeCorrupt.
func Decode(raw []byte) (Event, error) {
	var ce cloudevent.Event
	if err := ce.UnmarshalJSON(raw); err != nil {
		return Event{}, schemas.Errorf(schemas.CodeCorrupt, "not a CloudEvent: %.200v", err)
	}
	attrs := ce.Extensions()
	text := func(name string) string { s, _ := attrs[name].(string); return s }
	version, _ := types.ToInteger(attrs[attrFormat]) // zero if absent, and refused below
	if version > formatVersion {
		return Event{}, schemas.Errorf(schemas.CodeIncompatible,
			"event format %d is newer than this program's %d: upgrade sandstate", version, formatVersion)
	}
	address, addressErr := schemas.ParseAddress(strings.ReplaceAll(strings.TrimPrefix(ce.Source(), sourcePrefix), "/", "."))
	sequence, sequenceErr := strconv.ParseUint(text(attrSequence), 10, 64)
	eventType, typed := strings.CutPrefix(ce.Type(), "sandstate."+address.Kind+".")
	if version < 1 || addressErr != nil || sequenceErr != nil || !typed || schemas.CheckName("type", eventType) != nil {
		return Event{}, schemas.Errorf(schemas.CodeCorrupt, "not a sandstate event: bad format version, source, sequence or type")
	}
	e := Event{
		Type: eventType, Data: ce.Data(), RequestID: text(attrRequestID), Actor: text(attrActor), Refs: strings.Fields(text(attrRefs)),
		Address: address, ID: ce.ID(), Sequence: sequence, Time: ce.Time().UTC(),
		prevHash: text(attrPrevHash), raw: raw,
	}
	if fold := text(attrFold); fold != "" {
		var err error
		if e.fold, err = types.ParseBinary(fold); err != nil {
			return Event{}, schemas.Errorf(schemas.CodeCorrupt, "bad fold: %v", err)
		}
	}
	return e, nil
}

func hashOf(raw []byte) string {
	sum := sha256.Sum256(raw)
	return hex.EncodeToString(sum[:])
}

package audit

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/sandstate/sandstate/events"
	"github.com/sandstate/sandstate/internal/protocol"
	"github.com/sandstate/sandstate/internal/streams"
	"github.com/sandstate/sandstate/schemas"
)

// maxLine is more than any event takes, even as base64.
const maxLine = 16 << 20

// Trust is what a verifier has kept outside NATS. With none of it, a trail can be
// checked only against the keys that it names itself.
type Trust struct {
	Head *Head
	Keys []string
}

// Report describes a trail that has passed.
type Report struct {
	Namespace string `json:"namespace"`
	Events    uint64 `json:"events"`
	// Signed counts the first events that Keys vouch for, and Kept those that the kept head does.
	Signed uint64   `json:"signed"`
	Kept   uint64   `json:"kept"`
	Keys   []string `json:"keys"`
	// Pinned says that the verifier has chosen Keys. Others then lists the other signers.
	Pinned bool     `json:"pinned"`
	Others []string `json:"others,omitempty"`
}

type verifier struct {
	Report
	tally   tally
	chains  events.Chains
	kept    *Head
	trusted map[string]bool
	signers map[string]bool
	// waiting holds the heads whose marks have yet to begin, soonest first, and open
	// those that cover the present event.
	waiting, open []Head
	// proven counts the events that some head has vouched for.
	proven uint64
}

// Verify reads a trail. Tampering is CodeCorrupt, and the error names the first bad event.
func Verify(trail io.Reader, trust Trust) (Report, error) {
	v := &verifier{kept: trust.Head, trusted: map[string]bool{}, signers: map[string]bool{}}
	v.Keys = []string{}
	for _, k := range trust.Keys {
		v.trusted[k] = true
	}
	if h := v.kept; h != nil {
		if len(v.trusted) > 0 && !v.trusted[h.key] {
			return v.Report, tampered("the kept head is signed by another key than the one given: %s", h.key)
		}
		v.trusted[h.key], v.Kept, v.waiting = true, h.events, []Head{*h}
	}
	v.Pinned = len(v.trusted) > 0
	lines := bufio.NewScanner(trail)
	lines.Buffer(nil, maxLine)
	for n := 1; lines.Scan(); n++ {
		// A reader that fails leaves half a line, which is no sign of tampering.
		if err := v.line(n, lines.Bytes()); err != nil {
			return v.Report, cmp.Or(lines.Err(), err)
		}
	}
	if err := lines.Err(); errors.Is(err, bufio.ErrTooLong) {
		return v.Report, schemas.Errorf(schemas.CodeTooLarge, "a line of the trail is longer than %v", schemas.Size(maxLine))
	} else if err != nil {
		return v.Report, err
	}
	err := v.finish()
	return v.Report, err
}

func tampered(format string, args ...any) error {
	return schemas.Errorf(schemas.CodeCorrupt, "the audit trail fails: "+format, args...)
}

var errNoTrail = schemas.Errorf(schemas.CodeInvalid, "this is not a file that `sandstate audit export` has written")

func (v *verifier) line(n int, text []byte) error {
	if text = bytes.TrimSpace(bytes.TrimPrefix(text, []byte("\ufeff"))); len(text) == 0 {
		return nil
	}
	// A line must be just as Export writes it. With a field given twice, or in another
	// case, other programs could read something else than what is checked here.
	is := func(written []byte) bool { return bytes.Equal(text, bytes.TrimSpace(written)) }
	var l line
	err := json.Unmarshal(text, &l)
	event := &streams.Message{Subject: l.Subject, Data: append(l.Event, l.Raw...)}
	switch {
	case v.Namespace == "" && l.Format > trailFormat:
		return schemas.Errorf(schemas.CodeIncompatible, "the trail's format %d is newer than this program's %d: upgrade sandstate", l.Format, trailFormat)
	case v.Namespace == "" && (protocol.CheckNamespace(l.Namespace) != nil || !is(opening(l.Namespace))):
		return errNoTrail
	case v.Namespace == "":
		if v.Namespace = l.Namespace; v.kept != nil && v.kept.namespace != l.Namespace {
			return schemas.Errorf(schemas.CodeInvalid, "the kept head is of namespace %q and the trail of %q", v.kept.namespace, l.Namespace)
		}
		return nil
	case err == nil && l.Subject != "" && is(encode(partEvents, event)):
		return v.event(event.Subject, event.Data)
	case err == nil && v.Events == 0 && is(encode(partSeals, &streams.Message{Data: l.Seal})):
		return v.seal(n, l.Seal)
	}
	return tampered("line %d, where event %d is due, is not as `audit export` writes it", n, v.Events+1)
}

func (v *verifier) seal(n int, signed []byte) error {
	h, err := openHead(signed)
	switch {
	case schemas.CodeOf(err) == schemas.CodeIncompatible:
		return fmt.Errorf("the seal on line %d: %w", n, err)
	case err != nil:
		return tampered("the seal on line %d is bad: %v", n, err)
	case h.namespace != v.Namespace:
		return tampered("the seal on line %d is of namespace %.80q", n, h.namespace)
	}
	h.note, v.signers[h.key] = nil, true
	if !v.Pinned || v.trusted[h.key] {
		v.waiting = append(v.waiting, h)
	}
	return nil
}

// begin follows the last seal.
func (v *verifier) begin() error {
	for _, k := range slices.Sorted(maps.Keys(v.signers)) {
		if v.Pinned && !v.trusted[k] {
			v.Others = append(v.Others, k)
		} else {
			v.Keys = append(v.Keys, k)
		}
	}
	if len(v.Keys) == 0 && len(v.Others) > 0 {
		return tampered("it is signed by the wrong key: %s", strings.Join(v.Others, ", "))
	}
	if v.kept != nil && !slices.Contains(v.Keys, v.kept.key) {
		v.Keys = append(v.Keys, v.kept.key)
	}
	v.waiting = slices.DeleteFunc(v.waiting, func(h Head) bool { return h.events == 0 })
	slices.SortFunc(v.waiting, func(a, b Head) int { return cmp.Compare(a.unmarked(), b.unmarked()) })
	return nil
}

func (v *verifier) event(subject string, raw []byte) error {
	if v.Events == 0 {
		if err := v.begin(); err != nil {
			return err
		}
	}
	v.tally = v.tally.after(subject, raw)
	v.Events = v.tally.events
	address, err := schemas.ParseAddress(strings.TrimPrefix(subject, streams.LogPrefix))
	if err != nil || address.Namespace != v.Namespace || address.LogSubject() != subject {
		return tampered("event %d is on the subject %.200q, which is no log of this namespace", v.Events, subject)
	}
	sequence, broken := v.chains.Add(address, raw)
	name := fmt.Sprintf("event %d (%.64s %.64q, sequence %d)", v.Events, address.Kind, address.Name, sequence)
	if schemas.CodeOf(broken) == schemas.CodeCorrupt {
		return tampered("%s breaks its chain: %v", name, broken)
	}
	// An event may seem to be of a newer format only because it has been changed.
	return cmp.Or(v.compare(name), broken)
}

// compare holds the tally against every head that says something of this event.
func (v *verifier) compare(name string) error {
	for len(v.waiting) > 0 && v.waiting[0].unmarked() <= v.Events {
		v.open, v.waiting = append(v.open, v.waiting[0]), v.waiting[1:]
	}
	for _, h := range v.open {
		if first := h.unmarked(); v.Events > first {
			if !bytes.HasPrefix(h.marks[(v.Events-first-1)*markSize:], v.tally.hash[:markSize]) {
				return v.mismatch(name)
			}
			v.proven = v.Events
		}
		if h.events == v.Events {
			if h.hash != v.tally.hash {
				return v.mismatch(name)
			}
			v.proven, v.Signed = v.Events, v.Events
		}
	}
	v.open = slices.DeleteFunc(v.open, func(h Head) bool { return h.events == v.Events })
	return nil
}

func (v *verifier) mismatch(name string) error {
	if v.proven+1 >= v.Events {
		return tampered("%s is not the one that was signed", name)
	}
	return tampered("the events from %d to %s are not those that were signed", v.proven+1, name)
}

func (v *verifier) finish() error {
	if v.Namespace == "" {
		return errNoTrail
	}
	if v.Events == 0 {
		if err := v.begin(); err != nil {
			return err
		}
	}
	var signed uint64
	for _, h := range slices.Concat(v.waiting, v.open) {
		signed = max(signed, h.events)
	}
	switch {
	case signed > v.Events:
		return tampered("event %d is missing: %d were signed, and the trail ends after %d", v.Events+1, signed, v.Events)
	case v.Signed == 0 && v.Events > 0:
		return tampered("nobody has signed any of its %d events: a projector signs only if it has --dir", v.Events)
	}
	return nil
}

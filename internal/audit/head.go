// Package audit makes a namespace's history tamper-evident.
//
// Each aggregate's own chain finds damage, but whoever can write to NATS can forge
// that. So a [Signer] keeps a running hash of all the namespace's events, in the
// log's order, and signs it with a key that NATS never sees. A trail is those events
// and signatures as one file, which [Verify] checks with nothing else at hand.
package audit

import (
	"bytes"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"

	"golang.org/x/mod/sumdb/note"

	"github.com/sandstate/sandstate/schemas"
)

const (
	// title is the first line of a head, before the version.
	title   = "sandstate audit head "
	version = 1
	// markSize is how much of each running hash a seal keeps. Marks only say where a
	// change begins: it is the whole hash that proves there is none.
	markSize = 4
	// maxMarks bounds a seal to some 20 KiB.
	maxMarks = 4096
)

// tally is the running hash of a namespace's first events.
type tally struct {
	events uint64
	hash   [sha256.Size]byte
}

func (t tally) after(subject string, event []byte) tally {
	h := sha256.New()
	h.Write(t.hash[:])
	for _, part := range [][]byte{[]byte(subject), event} {
		h.Write(binary.BigEndian.AppendUint64(nil, uint64(len(part))))
		h.Write(part)
	}
	h.Sum(t.hash[:0])
	t.events++
	return t
}

// Head is a signed tally. A seal is a head that also has marks.
type Head struct {
	tally
	namespace string
	key       string
	// marks holds the start of the running hash at each of the last few events.
	marks []byte
	note  []byte
}

// unmarked counts the events before the first that has a mark.
func (h Head) unmarked() uint64 { return h.events - uint64(len(h.marks)/markSize) }

// Describe returns the head as it travels.
func (h Head) Describe() schemas.AuditHead {
	return schemas.AuditHead{Namespace: h.namespace, Events: h.events, Hash: hex.EncodeToString(h.hash[:]), Key: h.key, Note: string(h.note)}
}

func (k key) sign(namespace string, t tally, marks []byte) (h Head, err error) {
	text := fmt.Sprintf("%s%d\nnamespace %s\nevents %d\nhash %x\nkey %s\n", title, version, namespace, t.events, t.hash, k.public)
	if len(marks) > 0 {
		text += "marks " + base64.StdEncoding.EncodeToString(marks) + "\n"
	}
	h = Head{tally: t, namespace: namespace, key: k.public, marks: marks}
	h.note, err = note.Sign(&note.Note{Text: text}, k.signer)
	return h, err
}

// ParseHead reads what `audit head` has printed, with or without --json. It checks
// the signature, by the key that the head itself names.
func ParseHead(data []byte) (Head, error) {
	data = bytes.TrimSpace(bytes.TrimPrefix(data, []byte("\ufeff")))
	if wire := new(schemas.AuditHead); json.Unmarshal(data, wire) == nil {
		h, err := openHead([]byte(wire.Note))
		if err == nil && h.Describe() != *wire {
			err = schemas.Errorf(schemas.CodeCorrupt, "its fields differ from its signed note")
		}
		return h, err
	}
	var lines []string
	for line := range strings.Lines(strings.ReplaceAll(strings.ReplaceAll(string(data), "\r\n", "\n"), "\r", "\n")) {
		lines = append(lines, strings.TrimSpace(line))
	}
	return openHead([]byte(strings.Join(lines, "\n") + "\n"))
}

func openHead(signed []byte) (Head, error) {
	first, rest, _ := strings.Cut(string(signed), "\n")
	switch v, err := strconv.Atoi(strings.TrimPrefix(first, title)); {
	case err != nil || v < 1 || !strings.HasPrefix(first, title):
		return Head{}, schemas.Errorf(schemas.CodeInvalid, "it is not a head that `sandstate audit head` has printed")
	case v > version:
		return Head{}, schemas.Errorf(schemas.CodeIncompatible, "its format %d is newer than this program's %d: upgrade sandstate", v, version)
	}
	text, _, _ := strings.Cut(rest, "\n\n")
	fields := map[string]string{}
	for line := range strings.SplitSeq(text, "\n") {
		name, value, _ := strings.Cut(line, " ")
		fields[name] = value
	}
	h := Head{namespace: fields["namespace"], key: fields["key"], note: signed}
	verifier, err := note.NewVerifier(h.key)
	if err != nil {
		return Head{}, schemas.Errorf(schemas.CodeCorrupt, "it names no valid key")
	}
	if n, err := note.Open(signed, note.VerifierList(verifier)); err != nil || n.Text != first+"\n"+text+"\n" {
		return Head{}, schemas.Errorf(schemas.CodeCorrupt, "its signature is not that of its key")
	}
	hash, badHash := hex.DecodeString(fields["hash"])
	marks, badMarks := base64.StdEncoding.DecodeString(fields["marks"])
	h.events, err = strconv.ParseUint(fields["events"], 10, 64)
	if err != nil || badHash != nil || badMarks != nil || len(hash) != sha256.Size || len(marks)%markSize != 0 || uint64(len(marks)/markSize) > h.events {
		return Head{}, schemas.Errorf(schemas.CodeCorrupt, "it is signed and makes no sense")
	}
	h.hash, h.marks = [sha256.Size]byte(hash), marks
	return h, nil
}

package audit

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/sandstate/sandstate/internal/streams"
	"github.com/sandstate/sandstate/schemas"
)

// trailFormat is the version of an exported file.
const trailFormat = 1

// line is one line of a trail: first the opening, then every seal, then every event.
type line struct {
	Format    int    `json:"format,omitempty"`
	Namespace string `json:"namespace,omitempty"`

	Seal []byte `json:"seal,omitempty"`

	Subject string          `json:"subject,omitempty"`
	Event   json.RawMessage `json:"event,omitempty"`
	// Raw stands in for an event whose bytes are not one line of JSON.
	Raw []byte `json:"raw,omitempty"`
}

// The parts of a trail.
const (
	partOpening = iota
	partSeals
	partEvents
	partEnd
)

// cursor is a place in a trail: so many bytes into the line of a part's first message
// from a stream sequence on.
type cursor struct {
	part     int
	sequence uint64
	offset   int
	// end is where the part's stream ended when the part began.
	end uint64
}

const cursorFormat = "%d.%d.%d.%d"

// Export returns the piece of a namespace's trail that follows a cursor. The first
// piece follows none. Seals are read first, so that the events reach as far as they do.
func Export(ctx context.Context, js jetstream.JetStream, namespace, after string) (piece schemas.AuditPiece, err error) {
	var c cursor
	if after != "" {
		if _, err := fmt.Sscanf(after, cursorFormat, &c.part, &c.sequence, &c.offset, &c.end); err != nil || c.part < partSeals || c.part > partEvents || c.offset < 0 {
			return piece, schemas.Errorf(schemas.CodeInvalid, "after must be the next of the piece before")
		}
	}
	sources := map[int]struct {
		streams.Leader
		filter string
	}{
		partSeals:  {streams.Leader{JS: js, Stream: streams.Seals}, streams.SealPrefix + namespace},
		partEvents: {streams.Leader{JS: js, Stream: schemas.LogStream}, streams.LogPrefix + namespace + ".>"},
	}
	for c.part < partEnd && len(piece.Data) < schemas.MaxPiece {
		var batch []*streams.Message
		if c.part == partOpening {
			piece.Data = opening(namespace)
		} else if batch, err = sources[c.part].Page(ctx, sources[c.part].filter, c.sequence, c.end); err != nil {
			return piece, err
		}
		for _, m := range batch {
			text := encode(c.part, m)
			rest := text[min(c.offset, len(text)):]
			if room := schemas.MaxPiece - len(piece.Data); len(rest) > room {
				piece.Data, c.sequence, c.offset = append(piece.Data, rest[:room]...), m.Sequence, c.offset+room
				break
			}
			piece.Data, c.sequence, c.offset = append(piece.Data, rest...), m.Sequence+1, 0
		}
		if len(batch) > 0 {
			continue
		}
		if c = (cursor{part: c.part + 1}); c.part < partEnd {
			info, err := sources[c.part].Info(ctx)
			if err == nil {
				err = streams.CheckWhole(info)
			}
			if err != nil {
				return piece, err
			}
			c.end = info.State.LastSeq
		}
	}
	if c.part < partEnd {
		piece.Next = fmt.Sprintf(cursorFormat, c.part, c.sequence, c.offset, c.end)
	}
	return piece, nil
}

func opening(namespace string) []byte {
	return fmt.Appendf(nil, `{"format":%d,"namespace":%q}`+"\n", trailFormat, namespace)
}

// encode writes an event by hand, since an encoder would not keep its exact bytes.
func encode(part int, m *streams.Message) []byte {
	if part == partSeals {
		return fmt.Appendf(nil, `{"seal":"%s"}`+"\n", base64.StdEncoding.EncodeToString(m.Data))
	}
	subject, _ := json.Marshal(m.Subject) // text always encodes
	if d := m.Data; json.Valid(d) && d[0] == '{' && d[len(d)-1] == '}' && !bytes.ContainsAny(d, "\r\n") {
		return fmt.Appendf(nil, `{"subject":%s,"event":%s}`+"\n", subject, d)
	}
	return fmt.Appendf(nil, `{"subject":%s,"raw":"%s"}`+"\n", subject, base64.StdEncoding.EncodeToString(m.Data))
}

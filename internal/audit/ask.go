package audit

import (
	"context"
	"encoding/json"
	"errors"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/sandstate/sandstate/internal/protocol"
	"github.com/sandstate/sandstate/schemas"
)

const (
	// askPrefix is followed by a namespace. Every signer answers, and the first counts.
	askPrefix = "sandstate.signer."
	// answerPatience is how long a signer may take to catch up with the log.
	answerPatience = 4 * time.Second
)

// ErrNoSigner means that no projector with a folder is running.
var ErrNoSigner = schemas.Errorf(schemas.CodeNotFound, "no projector signs the audit trail: start one with `sandstate projector --dir DIR`")

type answer struct {
	Head  schemas.AuditHead `json:"head"`
	Error *schemas.Error    `json:"error,omitempty"`
}

// Ask has a signer seal all of a namespace's events so far, and returns its head.
func Ask(ctx context.Context, conn *nats.Conn, namespace string) (schemas.AuditHead, error) {
	ctx, cancel := context.WithTimeout(ctx, 2*answerPatience)
	defer cancel()
	var a answer
	m, err := conn.RequestWithContext(ctx, askPrefix+namespace, nil)
	switch {
	case errors.Is(err, nats.ErrNoResponders):
		return a.Head, ErrNoSigner
	case err != nil:
		return a.Head, schemas.Errorf(schemas.CodeUnavailable, "no projector has answered with a head: %v", err)
	}
	if err := json.Unmarshal(m.Data, &a); err != nil || a.Error == nil {
		return a.Head, err
	}
	return a.Head, a.Error
}

func (s *Signer) answer(ctx context.Context, m *nats.Msg) {
	namespace := strings.TrimPrefix(m.Subject, askPrefix)
	if m.Reply == "" || protocol.Reserved(m.Reply) || protocol.CheckNamespace(namespace) != nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, answerPatience)
	defer cancel()
	h, err := s.head(ctx, namespace)
	a := answer{Head: h.Describe()}
	if err != nil {
		a.Error = protocol.WireError(err)
	}
	if data, err := json.Marshal(a); err == nil {
		_ = m.Respond(data) // a caller who hears nothing asks again
	}
}

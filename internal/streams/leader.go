package streams

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/sandstate/sandstate/internal/wait"
	"github.com/sandstate/sandstate/schemas"
)

// attempt bounds one request. A request that a failing server swallowed is
// never answered, so it is better sent again than waited for.
const attempt = 3 * time.Second

// subjectsPerPage is how many subjects the server puts in a full reply.
const subjectsPerPage = 100_000

// ErrNoStream is wrapped by the error for a stream that does not exist.
var ErrNoStream = schemas.Errorf(schemas.CodeUnavailable, "does not exist: run `sandstate init`")

// Conflict is the error of a guarded publish that was refused.
type Conflict struct {
	// Settled means that the subject's last message is another than expected.
	// Otherwise a rival is still being replicated, and may yet fail.
	Settled bool
	// Last is that message's sequence, or zero. Nothing else tells it if the
	// message cannot be read.
	Last uint64
}

func (*Conflict) Error() string { return "the subject has another last message" }

// Message is a stored message.
type Message struct {
	Subject  string
	Sequence uint64
	Header   nats.Header
	Data     []byte
}

// Leader reads and writes one stream through its leader. The library's own
// reads go to any replica where the stream allows that, and may be stale.
// Each method makes one attempt, and reports an outage as CodeUnavailable.
// A log that is still being restored is [ErrRestoring].
type Leader struct {
	JS     jetstream.JetStream
	Stream string
	// Patience, if set, replaces the usual few seconds that a query may take.
	Patience time.Duration
}

// Last returns the newest message on subject, or nil. It is also nil if that
// message is damaged on disk, even when older ones are whole.
func (l Leader) Last(ctx context.Context, subject string) (*Message, error) {
	return l.get(ctx, map[string]any{"last_by_subj": subject})
}

// Next returns the first message on subject at or after sequence, or nil.
func (l Leader) Next(ctx context.Context, subject string, sequence uint64) (*Message, error) {
	return l.get(ctx, map[string]any{"next_by_subj": subject, "seq": max(sequence, 1)})
}

func (l Leader) get(ctx context.Context, query map[string]any) (*Message, error) {
	var reply struct {
		Message struct {
			Subject string `json:"subject"`
			Seq     uint64 `json:"seq"`
			Header  []byte `json:"hdrs"`
			Data    []byte `json:"data"`
		} `json:"message"`
	}
	if err := l.confirm(ctx); err != nil {
		return nil, err
	}
	err := l.request(ctx, "STREAM.MSG.GET.", query, &reply)
	if hasCode(err, jetstream.JSErrCodeMessageNotFound) {
		return nil, nil
	} else if err != nil {
		return nil, l.Classify(err)
	}
	m := &Message{Subject: reply.Message.Subject, Sequence: reply.Message.Seq, Data: reply.Message.Data}
	// Unreadable headers are left out, for the caller to treat as damage.
	m.Header, _ = nats.DecodeHeadersMsg(reply.Message.Header)
	return m, nil
}

// Count returns the number of messages on one subject, readable or not, and
// the stream's last sequence at that moment.
func (l Leader) Count(ctx context.Context, subject string) (count, end uint64, err error) {
	info, err := l.info(ctx, map[string]any{"subjects_filter": subject})
	if err != nil {
		return 0, 0, err
	}
	return info.State.Subjects[subject], info.State.LastSeq, nil
}

// Counts returns the number of messages on each subject that matches filter.
func (l Leader) Counts(ctx context.Context, filter string) (map[string]uint64, error) {
	counts := map[string]uint64{}
	for offset := 0; ; offset += subjectsPerPage {
		info, err := l.info(ctx, map[string]any{"subjects_filter": filter, "offset": offset})
		if err != nil {
			return nil, err
		}
		maps.Copy(counts, info.State.Subjects)
		if len(info.State.Subjects) < subjectsPerPage {
			return counts, nil
		}
	}
}

// Info returns the stream's configuration and state.
func (l Leader) Info(ctx context.Context) (*jetstream.StreamInfo, error) {
	return l.info(ctx, map[string]any{})
}

func (l Leader) info(ctx context.Context, query map[string]any) (*jetstream.StreamInfo, error) {
	info, err := l.judgedInfo(ctx, query)
	if err != nil {
		return nil, l.Classify(err)
	}
	if err := checkMark(ctx, info); err != nil {
		l.proofs().Delete(l.Stream) // so that the next read asks too
		return nil, err
	}
	return info, nil
}

// Publish stores msg if the newest message on its subject has the stream
// sequence last. After CodeUnavailable it may have been stored, or may yet be.
func (l Leader) Publish(ctx context.Context, msg *nats.Msg, last uint64) (uint64, error) {
	return l.publish(ctx, msg, jetstream.WithExpectLastSequencePerSubject(last))
}

// PublishAfter is like Publish, but last is that of the whole stream.
func (l Leader) PublishAfter(ctx context.Context, msg *nats.Msg, last uint64) (uint64, error) {
	return l.publish(ctx, msg, jetstream.WithExpectLastSequence(last))
}

// Append is like Publish, with no guard.
func (l Leader) Append(ctx context.Context, msg *nats.Msg) error {
	_, err := l.publish(ctx, msg)
	return err
}

func (l Leader) publish(ctx context.Context, msg *nats.Msg, guard ...jetstream.PublishOpt) (uint64, error) {
	ctx, cancel := context.WithTimeout(ctx, attempt)
	defer cancel()
	guard = append(guard, jetstream.WithRetryAttempts(0))
	ack, err := l.JS.PublishMsg(ctx, msg, guard...)
	// A cluster counts a write as under way until just after it has acknowledged it, so
	// the rival may be the caller's own last message.
	for pause := time.Millisecond; hasCode(err, errCodeWrongLastInFlight) && pause < attempt/4 && wait.For(ctx, pause); pause *= 2 {
		ack, err = l.JS.PublishMsg(ctx, msg, guard...)
	}
	if hasCode(err, jetstream.JSErrCodeStreamWrongLastSequence, errCodeWrongLastInFlight) {
		conflict := &Conflict{Settled: !hasCode(err, errCodeWrongLastInFlight)}
		if e, ok := errors.AsType[*jetstream.APIError](err); ok {
			_, _ = fmt.Sscanf(e.Description, "wrong last sequence: %d", &conflict.Last)
		}
		return 0, conflict
	} else if err != nil {
		return 0, l.Classify(err)
	}
	return ack.Sequence, nil
}

func (l Leader) request(ctx context.Context, api string, query, reply any) error {
	ctx, cancel := context.WithTimeout(ctx, cmp.Or(l.Patience, attempt))
	defer cancel()
	body, err := json.Marshal(query)
	if err != nil {
		return err
	}
	msg, err := l.JS.Conn().RequestWithContext(ctx, jetstream.DefaultAPIPrefix+api+l.Stream, body)
	if err != nil {
		return err
	}
	// An error is short, which spares a long reply a second pass.
	if len(msg.Data) < 4096 {
		var failure struct {
			Error *jetstream.APIError `json:"error"`
		}
		if json.Unmarshal(msg.Data, &failure) == nil && failure.Error != nil {
			return failure.Error
		}
	}
	return json.Unmarshal(msg.Data, reply)
}

// JetStream's error codes that the library has no names for.
const (
	errCodeAccountFull       = 10002
	errCodeServerFull        = 10023
	errCodeStoreFailed       = 10077
	errCodeWrongLastInFlight = 10164
)

func hasCode(err error, codes ...jetstream.ErrorCode) bool {
	if e, ok := errors.AsType[*jetstream.APIError](err); ok {
		for _, code := range codes {
			if e.ErrorCode == code {
				return true
			}
		}
	}
	return false
}

// Classify gives a failure of the library its code.
func (l Leader) Classify(err error) error {
	switch {
	case hasCode(err, jetstream.JSErrCodeStreamNotFound):
		return fmt.Errorf("stream %s %w", l.Stream, ErrNoStream)
	case hasCode(err, errCodeAccountFull, errCodeServerFull, errCodeStoreFailed):
		return schemas.Errorf(schemas.CodeStorageFull, "stream %s refuses writes: %v", l.Stream, err)
	case errors.Is(err, nats.ErrMaxPayload):
		return schemas.Errorf(schemas.CodeTooLarge, "a message for stream %s exceeds the server's max_payload", l.Stream)
	default:
		return schemas.Errorf(schemas.CodeUnavailable, "stream %s does not answer: %v", l.Stream, err)
	}
}

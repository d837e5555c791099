package projector

import (
	"bytes"
	"context"
	"encoding/json"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/sandstate/sandstate/internal/protocol"
	"github.com/sandstate/sandstate/schemas"
)

// headerOperation marks a deleted key in KV.
const headerOperation = "KV-Operation"

// summary is what the projector reads of a value. It is zero if that is unreadable.
type summary struct {
	Sequence uint64 `json:"sequence"`
	Damage   string `json:"damage"`
}

func summarize(value []byte) (s summary) {
	if json.Unmarshal(value, &s) != nil {
		return summary{}
	}
	return s
}

// advance stores v unless KV has come as far already.
func (b bucket) advance(ctx context.Context, v view) error {
	return b.update(ctx, v.Address().Key(), func(old []byte) ([]byte, error) {
		switch s := summarize(old); {
		case s.Damage != "":
			return b.truth(ctx, v.Address(), old) // v may be from before the damage
		case s.Sequence >= v.Sequence():
			return old, nil
		default:
			return v.value()
		}
	})
}

// mend makes the key agree with the log, whatever it holds.
func (b bucket) mend(ctx context.Context, address schemas.Address) error {
	return b.update(ctx, address.Key(), func(old []byte) ([]byte, error) { return b.truth(ctx, address, old) })
}

// truth returns the value that the log calls for now, or nil for none. The log
// is read after old was, so that is never older than an honest old.
func (b bucket) truth(ctx context.Context, address schemas.Address, old []byte) ([]byte, error) {
	v, damage, err := b.kind.load(ctx, address)
	if err != nil || (v.Sequence() == 0 && damage == "") {
		return nil, err
	}
	value, err := v.value()
	if err != nil || damage == "" {
		return value, err
	}
	if s := summarize(old); s.Sequence > 0 && s.Sequence >= summarize(value).Sequence {
		value = old // it was made while the log was whole
	}
	var fields map[string]json.RawMessage
	if err := json.Unmarshal(value, &fields); err != nil {
		return nil, err
	}
	if fields["damage"], err = protocol.Marshal(damage); err != nil {
		return nil, err
	}
	return protocol.Marshal(fields)
}

// update replaces a key's value by compare-and-set. A nil value is an absent key.
func (b bucket) update(ctx context.Context, key string, change func(old []byte) ([]byte, error)) error {
	for pause := time.Millisecond; ; pause = min(2*pause, maxPause) {
		m, err := b.stream.Last(ctx, b.subject(key))
		if err != nil {
			return err
		}
		var old []byte
		if m != nil && m.Header.Get(headerOperation) == "" {
			old = append([]byte{}, m.Data...)
		}
		value, err := change(old)
		if err != nil || (bytes.Equal(value, old) && (value == nil) == (old == nil)) {
			return err
		}
		if err := b.put(ctx, key, value, sequenceOf(m)); !isConflict(err) {
			return err
		}
		if err := sleep(ctx, pause); err != nil {
			return err
		}
	}
}

func (b bucket) put(ctx context.Context, key string, value []byte, revision uint64) error {
	msg := nats.NewMsg(b.subject(key))
	if msg.Data = value; value == nil {
		msg.Header.Set(headerOperation, "DEL")
	}
	_, err := b.stream.Publish(ctx, msg, revision)
	return err
}

package protocol

import (
	"cmp"
	"strings"

	"github.com/sandstate/sandstate/schemas"
)

// The limits on a batch, which keep its event within one message.
const (
	maxBatchWrites = 128
	maxBatchKeys   = 16 << 10
	maxBatchValues = 256 << 10
)

func normalizeBatch(r *schemas.StoreBatchRequest) error {
	if len(r.Writes) == 0 {
		return invalid(`writes must list the changes, as in {"writes":[{"key":"a","value":"1"}]}`)
	}
	if err := cmp.Or(tooLarge("writes in one batch", len(r.Writes), maxBatchWrites), tooLarge("required keys", len(r.Require), maxBatchWrites)); err != nil {
		return err
	}
	for _, want := range r.Require {
		if err := checkKey(want.Key); err != nil {
			return err
		}
	}
	var keys, values, snapshots int
	ops := map[string]string{}
	for i := range r.Writes {
		w := &r.Writes[i]
		if err := normalizeWrite(w); err != nil {
			return err
		}
		if before, again := ops[w.Key]; again && (before != schemas.OpAppend || w.Op != schemas.OpAppend) {
			return invalid("key %.200q is in the batch twice, which only appends may be", w.Key)
		}
		ops[w.Key] = w.Op
		keys, values, snapshots = keys+len(w.Key), values+len(w.ValueBase64), snapshots+count(w.SnapshotOf != "")
	}
	return cmp.Or(tooLarge("bytes of keys in one batch", keys, maxBatchKeys), tooLarge("bytes of values in one batch", values, maxBatchValues),
		tooLarge("snapshots in one batch", snapshots, 1))
}

func normalizeWrite(w *schemas.StoreWrite) error {
	put := schemas.StorePutRequest{Key: w.Key, Value: w.Value, ValueBase64: w.ValueBase64, TTL: w.TTL}
	if err := cmp.Or(normalizePut(&put), checkOptional(schemas.KindSandbox, w.SnapshotOf)); err != nil {
		return err
	}
	w.Value, w.ValueBase64, w.Op = "", put.ValueBase64, cmp.Or(strings.ToLower(strings.TrimSpace(w.Op)), schemas.OpPut)
	switch w.Op {
	case schemas.OpPut:
		return nil
	case schemas.OpAppend:
	case schemas.OpDelete, schemas.OpPurge:
		if len(w.ValueBase64) > 0 || w.TTL != 0 {
			return invalid("a %s takes no value and no ttl", w.Op)
		}
	default:
		return invalid("op must be put, append, delete or purge, not %.40q", w.Op)
	}
	if w.SnapshotOf != "" {
		return invalid("only a put can keep a snapshot")
	}
	return nil
}

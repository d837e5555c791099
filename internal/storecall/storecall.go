// Package storecall makes whole values and whole lists of a store's pieces and pages,
// for the Go client and for the command inside a guest alike.
package storecall

import (
	"cmp"
	"context"
	"iter"
	"slices"
	"unicode/utf8"

	"github.com/sandstate/sandstate/internal/guestproto"
	"github.com/sandstate/sandstate/schemas"
)

const (
	// MaxValue is the size of the largest value or item.
	MaxValue = 64 << 20
	// attempts bounds how often a write or a read starts over.
	attempts = 4
)

// Store sends one store's commands. key is a command's idempotency key, if it has one.
type Store func(ctx context.Context, verb, key string, request, reply any) error

func (s Store) send(ctx context.Context, verb, key string, request, reply any, texts ...string) error {
	if slices.ContainsFunc(texts, func(text string) bool { return !utf8.ValidString(text) }) {
		return schemas.Errorf(schemas.CodeInvalid, "a key, and each of several values, must be text: this is not valid UTF-8")
	}
	return s(ctx, verb, key, request, reply)
}

// Write sends a put or an append of any size. An empty idempotency key means a random one.
func (s Store) Write(ctx context.Context, verb, key string, req schemas.StoreAppendRequest) (e schemas.StoreEntry, err error) {
	value := req.ValueBase64
	if req.Value != "" && len(value) > 0 {
		return e, schemas.Errorf(schemas.CodeInvalid, "give value or value_base64, not both")
	} else if req.Value != "" {
		value, req.Value = []byte(req.Value), ""
	}
	if len(value) > MaxValue {
		return e, schemas.Errorf(schemas.CodeTooLarge, "a value can have at most %v", schemas.Size(MaxValue))
	}
	key = cmp.Or(key, guestproto.Unique()) // the same in every attempt, so at most one takes effect
	for attempt := 1; ; attempt++ {
		if len(value) > schemas.MaxPiece {
			req.Transfer = guestproto.Unique()
		}
		for rest, first := value, true; err == nil && (first || req.More); first = false {
			n := min(len(rest), schemas.MaxPiece)
			req.Offset, req.ValueBase64, req.More, rest = int64(len(value)-len(rest)), rest[:n], n < len(rest), rest[n:]
			e = schemas.StoreEntry{}
			err = s.send(ctx, verb, key, req, &e, append([]string{req.Key}, req.Values...)...)
		}
		if schemas.CodeOf(err) != schemas.CodeInterrupted || attempt == attempts {
			return e, err
		}
		err = nil
	}
}

// Delete deletes a key. An empty idempotency key means a random one.
func (s Store) Delete(ctx context.Context, key string, req schemas.StoreDeleteRequest) (e schemas.StoreEntry, err error) {
	err = s.send(ctx, schemas.VerbDelete, cmp.Or(key, guestproto.Unique()), req, &e, req.Key)
	return e, err
}

// Get returns an entry with its whole value.
func (s Store) Get(ctx context.Context, req schemas.StoreGetRequest) (schemas.StoreEntry, error) {
	for attempt := 1; ; attempt++ {
		var e schemas.StoreEntry
		err := s.send(ctx, schemas.VerbGet, "", req, &e, req.Key)
		if err == nil {
			e, err = s.whole(ctx, e, req.Offset)
		}
		if schemas.CodeOf(err) != schemas.CodeInterrupted || attempt == attempts {
			return e, err
		}
	}
}

// whole fetches the rest of a value, of which e has a piece from an offset.
func (s Store) whole(ctx context.Context, e schemas.StoreEntry, offset int64) (schemas.StoreEntry, error) {
	if !e.More {
		return e, nil
	}
	value := e.Bytes()
	for e.More {
		var piece schemas.StoreEntry
		err := s(ctx, schemas.VerbGet, "", schemas.StoreGetRequest{Key: e.Key, Revision: e.Revision, Index: e.Index, Offset: offset + int64(len(value))}, &piece)
		if code := schemas.CodeOf(err); code == schemas.CodeNotFound || code == schemas.CodeConflict || (err == nil && len(piece.Bytes()) == 0) {
			err = schemas.Errorf(schemas.CodeInterrupted, "key %.200q changed while it was being read", e.Key)
		}
		if err != nil {
			return schemas.StoreEntry{}, err
		}
		value, e.More = append(value, piece.Bytes()...), piece.More
	}
	if e.Value, e.ValueBase64 = nil, value; utf8.Valid(value) {
		e.Value, e.ValueBase64 = new(string(value)), nil
	}
	return e, nil
}

// entries yields up to limit whole entries, or all if that is zero, from the pages that
// next gives until it reports the last. An error is the last thing that it yields.
func (s Store) entries(ctx context.Context, limit int, yield func(schemas.StoreEntry, error) bool, next func() ([]schemas.StoreEntry, bool, error)) {
	for count, more := 0, true; more; {
		page, follows, err := next()
		if more = follows; err != nil {
			yield(schemas.StoreEntry{}, err)
			return
		}
		for _, e := range page {
			e, err := s.whole(ctx, e, 0)
			if count++; !yield(e, err) || err != nil || count == limit {
				return
			}
		}
	}
}

// Keys yields the keys that a request asks for, over all their pages.
func (s Store) Keys(ctx context.Context, req schemas.StoreKeysRequest) iter.Seq2[schemas.StoreEntry, error] {
	return func(yield func(schemas.StoreEntry, error) bool) {
		req := req
		s.entries(ctx, req.Limit, yield, func() ([]schemas.StoreEntry, bool, error) {
			var page schemas.StoreEntries
			err := s.send(ctx, schemas.VerbKeys, "", req, &page, req.Prefix, req.After)
			req.After = page.Next
			return page.Entries, page.Next != "", err
		})
	}
}

// History yields a key's versions likewise.
func (s Store) History(ctx context.Context, req schemas.StoreHistoryRequest) iter.Seq2[schemas.StoreEntry, error] {
	return func(yield func(schemas.StoreEntry, error) bool) {
		req := req
		s.entries(ctx, req.Limit, yield, func() ([]schemas.StoreEntry, bool, error) {
			var page schemas.StoreEntries
			err := s.send(ctx, schemas.VerbHistory, "", req, &page, req.Key)
			req.After = page.Next
			return page.Entries, page.Next != "", err
		})
	}
}

// Range yields a list's items likewise, as far as it went at first.
func (s Store) Range(ctx context.Context, req schemas.StoreRangeRequest) iter.Seq2[schemas.StoreEntry, error] {
	return func(yield func(schemas.StoreEntry, error) bool) {
		req, started := req, uint64(0)
		s.entries(ctx, req.Limit, yield, func() ([]schemas.StoreEntry, bool, error) {
			var page schemas.StoreRange
			err := s.send(ctx, schemas.VerbRange, "", req, &page, req.Key)
			if started = cmp.Or(started, page.Started); err == nil && page.Started != started {
				err = schemas.Errorf(schemas.CodeInterrupted, "the list of key %.200q was replaced while it was being read", req.Key)
			}
			req.From, req.To = page.Next, &page.To
			return page.Items, page.Next != 0, err
		})
	}
}

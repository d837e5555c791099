package client

import (
	"context"
	"encoding/json"
	"iter"

	"github.com/sandstate/sandstate/internal/storecall"
	"github.com/sandstate/sandstate/schemas"
)

// Store is a handle on a store's name. It holds no state of its own. Its methods move
// whole values and follow pages, so leave a request's Transfer, Offset and More alone.
type Store struct{ target }

// Store returns a handle on the named store, which its first write makes. A bad name is
// reported by the handle's methods.
func (c *Client) Store(name string) *Store { return &Store{target{c, schemas.KindStore, name}} }

// Stores lists the stores, in order of name.
func (c *Client) Stores(ctx context.Context) ([]schemas.Store, error) {
	return gather(pages(ctx, c, listOf(schemas.KindStore), func(p schemas.StoreList) ([]schemas.Store, string) { return p.Stores, p.Next }))
}

func (s *Store) calls() storecall.Store {
	x := s.exchange()
	return func(ctx context.Context, verb, key string, request, reply any) error {
		cmd := s.command(verb, request)
		cmd.keyed, cmd.key = key != "", key
		return callInto(ctx, x, cmd, reply)
	}
}

func keyOf(opts []CallOption) string { return command{}.changing(opts).key }

// Put writes a key's value, of up to 64 MiB. A failed IfRevision is [schemas.CodeConflict].
func (s *Store) Put(ctx context.Context, req schemas.StorePutRequest, opts ...CallOption) (schemas.StoreEntry, error) {
	return s.calls().Write(ctx, schemas.VerbPut, keyOf(opts), schemas.StoreAppendRequest{StorePutRequest: req})
}

// Append adds to a key's list, and returns that with its new length.
func (s *Store) Append(ctx context.Context, req schemas.StoreAppendRequest, opts ...CallOption) (schemas.StoreEntry, error) {
	return s.calls().Write(ctx, schemas.VerbAppend, keyOf(opts), req)
}

// Get returns a key, one of its versions or an item, as of some moment during the call.
// [schemas.StoreEntry.Bytes] gives the value. A list has none: see [Store.Range].
func (s *Store) Get(ctx context.Context, req schemas.StoreGetRequest) (schemas.StoreEntry, error) {
	return s.calls().Get(ctx, req)
}

// Range yields items of a key's list. Here and below, Limit bounds how many are yielded
// in all, and an error is the last thing that is.
func (s *Store) Range(ctx context.Context, req schemas.StoreRangeRequest) iter.Seq2[schemas.StoreEntry, error] {
	return s.calls().Range(ctx, req)
}

// Keys yields the keys that have a prefix, in the order of their bytes.
func (s *Store) Keys(ctx context.Context, req schemas.StoreKeysRequest) iter.Seq2[schemas.StoreEntry, error] {
	return s.calls().Keys(ctx, req)
}

// History yields a key's last 64 versions, newest first.
func (s *Store) History(ctx context.Context, req schemas.StoreHistoryRequest) iter.Seq2[schemas.StoreEntry, error] {
	return s.calls().History(ctx, req)
}

// Delete deletes a key.
func (s *Store) Delete(ctx context.Context, req schemas.StoreDeleteRequest, opts ...CallOption) (schemas.StoreEntry, error) {
	return s.calls().Delete(ctx, keyOf(opts), req)
}

// Batch makes several writes at once, or none. A failed requirement is [schemas.CodeConflict].
func (s *Store) Batch(ctx context.Context, req schemas.StoreBatchRequest, opts ...CallOption) (schemas.StoreBatch, error) {
	return call[schemas.StoreBatch](ctx, s.exchange(), s.command(schemas.VerbBatch, req).changing(opts))
}

// Info returns the store's state.
func (s *Store) Info(ctx context.Context) (schemas.Store, error) {
	return call[schemas.Store](ctx, s.exchange(), s.command(schemas.VerbInfo, schemas.Empty{}))
}

// Remove deletes the store, with all its keys.
func (s *Store) Remove(ctx context.Context, opts ...CallOption) (schemas.Store, error) {
	return call[schemas.Store](ctx, s.exchange(), s.command(schemas.VerbRemove, schemas.Empty{}).changing(opts))
}

// Repair checks the store's log and index and gets past any damage, which the result's
// Detail then describes. It leaves a sound one as it is.
func (s *Store) Repair(ctx context.Context, opts ...CallOption) (schemas.Store, error) {
	return call[schemas.Store](ctx, s.exchange(), s.command(schemas.VerbRepair, schemas.Empty{}).changing(opts))
}

// Events yields the events whose sequence is above after, as they are stored.
func (s *Store) Events(ctx context.Context, after uint64) iter.Seq2[json.RawMessage, error] {
	return s.client.events(ctx, s.kind, s.name, after, 0)
}

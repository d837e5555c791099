// Package store answers the commands on the keys of a store: an agent's memory, kept
// in a [table].
package store

import (
	"context"
	"time"

	"github.com/sandstate/sandstate/internal/content"
	"github.com/sandstate/sandstate/internal/table"
	"github.com/sandstate/sandstate/schemas"
)

// Stores is one host's access to all stores. It is safe for concurrent use.
type Stores struct {
	Tables   *table.Tables
	Contents *content.Reader

	transfers content.Transfers[table.Upload]
}

// Close gives up the values that have arrived in part.
func (s *Stores) Close() { s.transfers.Close() }

// Handle answers a request that has been normalised.
func (s *Stores) Handle(ctx context.Context, address schemas.Address, request any, cause table.Cause) (any, error) {
	w := &writer{s, address, cause}
	switch req := request.(type) {
	case *schemas.StorePutRequest:
		return w.write(ctx, req, nil, (*change).put)
	case *schemas.StoreAppendRequest:
		return w.write(ctx, &req.StorePutRequest, req.Values, (*change).append)
	case *schemas.StoreDeleteRequest:
		return w.delete(ctx, req)
	}
	return table.Read(ctx, s.Tables, address, func(v *table.View) (any, error) {
		r := &reader{Stores: s, view: v, now: time.Now()}
		switch req := request.(type) {
		case *schemas.StoreGetRequest:
			return r.get(ctx, req)
		case *schemas.StoreRangeRequest:
			return r.items(ctx, req)
		case *schemas.StoreHistoryRequest:
			return r.history(ctx, req)
		default:
			return r.keys(ctx, request.(*schemas.StoreKeysRequest))
		}
	})
}

func noKey(address schemas.Address, key string) error {
	return schemas.Errorf(schemas.CodeNotFound, "store %q has no key %.200q", address.Name, key)
}

func wrongType(key string, head *record) error {
	advice := "put and get it"
	if head.Type == schemas.EntryList {
		advice = "append to it and read a range of it"
	}
	return schemas.Errorf(schemas.CodeConflict, "key %.200q holds a %s: %s, or delete it first", key, head.Type, advice)
}
